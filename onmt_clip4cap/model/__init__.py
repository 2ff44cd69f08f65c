"""The captioner: UniVL's visual encoder, decoder and generator."""
