"""Tokens as pycocoevalcap makes them: Penn Treebank style, lower case, without punctuation."""

import re

_TOKEN = re.compile(r"\w+?(?=n't\b)|n't\b|'(?:s|m|d|re|ve|ll)\b|\w+(?:[-/]\w+)*")


def tokenize(caption: str) -> str:
    """Give a caption's tokens, joined by spaces."""
    return " ".join(_TOKEN.findall(caption.lower()))
