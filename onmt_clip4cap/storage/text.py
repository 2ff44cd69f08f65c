"""Reading users' text files."""

import logging
import os
import unicodedata
from pathlib import Path

from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.storage import PathLike

logger = logging.getLogger(__name__)

MAX_INPUT_BYTES = 2**30  # several million captions; MSR-VTT takes 23 MB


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
    """Read Unicode text, or guess its code page and quote some words, since a guess can be wrong.

    Accents stay as they are stored, because the text may hold paths.
    """
    from chardet import EncodingEra, detect

    content = read_bytes(path)
    # The code pages of DOS, mainframes and old Macs would win over likelier ones on short files.
    eras = EncodingEra.MODERN_WEB | EncodingEra.LEGACY_ISO
    encoding = detect(content, encoding_era=eras, max_bytes=MAX_INPUT_BYTES)["encoding"] or "utf-8"
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not text in a known encoding; save it as UTF-8") from error
    if not (text.isascii() or encoding.lower().startswith("utf")):
        words = dict.fromkeys(repr(word[:40]) for word in text.split() if not word.isascii())
        logger.warning(
            "%s is not UTF-8, and is read as %s: %s. If that is wrong, save it as UTF-8",
            *(path, encoding, listed(words, limit=5)),
        )
    return text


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
    """Give a caption its one spelling: trimmed, with single spaces and composed accents."""
    text = composed(text)
    if text.isprintable() and "  " not in text:  # the usual case, and much quicker
        return text.strip()
    return " ".join(text.split())


def read_lines(path: PathLike) -> list[str]:
    """Read a file's lines, empty ones included, each as ``one_line`` spells it."""
    return [one_line(line) for line in split_lines(read_text(path))]


def read_names(path: PathLike) -> list[str]:
    """Read a file's lines, empty ones included, each trimmed but otherwise as it is stored."""
    return [line.strip() for line in split_lines(read_text(path))]
