"""Caption metrics that equal pycocoevalcap's. Never imports torch."""
