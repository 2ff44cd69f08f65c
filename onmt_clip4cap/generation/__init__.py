"""Beam search, sampling and consensus: tensors in, tokens out."""
