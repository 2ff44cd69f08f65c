"""Annotation files in; video lists and references out."""
