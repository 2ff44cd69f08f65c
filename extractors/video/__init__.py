"""Finding, probing and decoding video files, in worker processes. Never imports torch."""
