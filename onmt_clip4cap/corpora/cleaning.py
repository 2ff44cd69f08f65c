"""Captions as training targets: lower case, and no punctuation stuck to words."""

import re
import unicodedata

from onmt_clip4cap.storage.text import composed, one_line

# A mark, unless it holds a word or a number together: "don't", "t-shirt", "3.5", "10:30".
_LOOSE_MARK = re.compile(r"(?!(?<=\w)['-]\w|(?<=\d)[.,:]\d)(?:[^\w\s]|_)")
_SPOKEN_MARKS = "#%&@"
_MARKUP = "<>|`^~\\\uffe8"  # OpenNMT-py reads <s> and U+FFE8 as its own
_INVISIBLE = "\u00ad\u200b\ufeff"
_SPELLING = str.maketrans("\u2019", "'", _INVISIBLE)


def clean(caption: str) -> str:
    """Make ``A dog, running.`` into ``a dog running``, so that ``dog,`` is not a word of its own.

    A caption of punctuation alone stays as it is.
    """
    text = composed(caption.lower().translate(_SPELLING))
    return one_line(_LOOSE_MARK.sub(_replacement, text)) or one_line(caption)


def _replacement(match: re.Match[str]) -> str:
    mark = match[0]
    is_punctuation = unicodedata.category(mark).startswith(("P", "Cc")) or mark in _MARKUP
    return " " if is_punctuation and mark not in _SPOKEN_MARKS else mark
