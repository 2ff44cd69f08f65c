"""Captions with times, and the SRT and WebVTT files that hold them."""

import html
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from onmt_clip4cap.storage.text import one_line

_CONTROLS = re.compile(r"[\0-\x1f\x7f-\x9f\ud800-\udfff]")
# SRT has no escapes. An invisible word joiner breaks up what players take for a tag, an entity, an
# ASS escape or a cue's times. They hide whatever stands in braces, so those become wide ones.
_SRT_MARKUP = re.compile(r"<|&(?=#?\w+;)|\\|-(?=->)")
_WORD_JOINER = "\u2060"
_WIDE_BRACES = str.maketrans("{}", "\uff5b\uff5d")


class Cue(NamedTuple):
    """A caption, and the part of a video that it describes."""

    start_seconds: float
    end_seconds: float
    caption: str


def printable(text: str) -> str:
    """Make text one line, with nothing in it that a terminal would obey."""
    return one_line(_CONTROLS.sub(" ", text))


def timestamp(seconds: float, decimal_mark: str = ".") -> str:
    """Spell a time as ``01:02:03.456``."""
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    clock = f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
    return clock.replace(".", decimal_mark)


def srt_blocks(cues: Iterable[Cue]) -> Iterator[str]:
    """Yield an SRT file, cue by cue."""
    for number, (start, end, caption) in enumerate(_readable(cues), 1):
        text = _SRT_MARKUP.sub(rf"\g<0>{_WORD_JOINER}", caption).translate(_WIDE_BRACES)
        yield f"{number}\n{timestamp(start, ',')} --> {timestamp(end, ',')}\n{text}\n\n"


def vtt_blocks(cues: Iterable[Cue]) -> Iterator[str]:
    """Yield a WebVTT file, cue by cue."""
    yield "WEBVTT\n\n"
    for start, end, caption in _readable(cues):
        # Players that convert to ASS would take "\N" for a line break.
        text = html.escape(caption, quote=False).replace("\\", "\\" + _WORD_JOINER)
        yield f"{timestamp(start)} --> {timestamp(end)}\n{text}\n\n"


def _readable(cues: Iterable[Cue]) -> Iterator[Cue]:
    for cue in cues:
        if caption := printable(cue.caption):
            yield cue._replace(caption=caption)
