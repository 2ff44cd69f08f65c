"""One self-contained HTML page of scores, captions and frames. Never imports torch."""
