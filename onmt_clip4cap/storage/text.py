"""Reading users' text files."""

import logging
import math
import os
import re
import unicodedata
from pathlib import Path

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.storage import PathLike

logger = logging.getLogger(__name__)

MAX_INPUT_BYTES = 2**30  # several million captions; MSR-VTT takes 23 MB
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# Nearly any bytes fit Windows-1252, but other scripts come out as runs that no Western word has.
_GARBLED = re.compile(r"[\0-\x08]|[\xa1-\u017f]{4}|[\xc2\xc3][\xa0-\xbf]|\xe2\u20ac")
_NOT_ASCII = re.compile(r".{0,20}[^\0-\x7f].{0,20}")


def read_bytes(path: PathLike) -> bytes:
    """Read a whole file of captions or ids, unless it is too large to be one."""
    content = bytearray()
    with Path(path).open("rb") as stream:
        size = os.fstat(stream.fileno()).st_size  # 0 for a pipe or a device, which may never end
        while max(size, len(content)) <= MAX_INPUT_BYTES:
            if not (block := stream.read(2**20)):
                return bytes(content)
            content += block
    raise InputError(f"{path} is over the limit of {MAX_INPUT_BYTES // 2**20} MiB")


def read_text(path: PathLike) -> str:
    """Read UTF-8, or the UTF-16 and Windows-1252 that Windows programs save."""
    from charset_normalizer import from_bytes

    # Take the first encoding that fits. The library's own ranking can garble valid UTF-8: "20°C".
    matches = from_bytes(
        read_bytes(path), cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if match is None or (match.encoding == "cp1252" and _GARBLED.search(str(match))):
        raise InputError(f"{path} is not text in a known encoding; save it as UTF-8")
    if match.encoding == "cp1252" and (sample := _NOT_ASCII.search(str(match))):
        # The bytes cannot tell Polish or Turkish from French.
        logger.warning(
            "%s is not UTF-8, and is read as Windows-1252: %r. If that is wrong, save it as UTF-8",
            *(path, sample[0].strip()),
        )
    return str(match)


def composed(text: str) -> str:
    """Spell accents in one way (NFC), since macOS and some editors store them apart."""
    return unicodedata.normalize("NFC", text)


def split_lines(text: str) -> list[str]:
    """Cut text into lines, empty ones included.

    A stray CR, VT, FF or U+2028 inside a caption does not end its line, as it would for
    ``str.splitlines``: that would shift every later caption to the wrong video.
    """
    line_end = "\n" if "\n" in text else "\r"
    return text.removesuffix(line_end).split(line_end) if text else []


def one_line(text: str) -> str:
    """Trim text, and make each run of white space, line breaks included, one space."""
    if text.isprintable() and "  " not in text:  # the usual case, and much quicker
        return text.strip()
    return " ".join(text.split())


def read_lines(path: PathLike) -> list[str]:
    """Read a file's lines, empty ones included, with each run of white space made one space."""
    return [one_line(line) for line in split_lines(read_text(path))]
