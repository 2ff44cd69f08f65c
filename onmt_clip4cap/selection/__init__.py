"""Early stops and the metric vote, from captions and scores. Never imports torch."""
