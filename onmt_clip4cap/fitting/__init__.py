"""The stages of ``clip4cap train``, which ``pipeline.py`` calls in order."""
