"""Reading users' text files, and writing files that are either whole or absent."""

import math
import os
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, TypeAlias

from onmt_clip4cap.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]

MAX_INPUT_BYTES = 2**30  # several million captions; MSR-VTT takes 23 MB
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_MAX_CHAOS = 0.2  # nearly any bytes fit Windows-1252, but other code pages come out as a mess


def read_bytes(path: PathLike) -> bytes:
    """Read a whole file of captions or ids, unless it is too large to be one."""
    path = Path(path)
    if path.stat().st_size > MAX_INPUT_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_INPUT_BYTES // 2**20} MiB")
    return path.read_bytes()


def read_text(path: PathLike) -> str:
    """Read UTF-8, or the UTF-16 and Windows-1252 that Windows programs save."""
    from charset_normalizer import from_bytes

    # Take the first encoding that fits. The library's own ranking can garble valid UTF-8: "20°C".
    matches = from_bytes(
        read_bytes(path), cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if match is None or (match.encoding == "cp1252" and match.chaos > _MAX_CHAOS):
        raise InputError(f"{path} is not text in a known encoding; save it as UTF-8")
    return str(match)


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


@contextmanager
def written_aside(path: PathLike) -> Iterator[BinaryIO]:
    """Give a binary file that takes the name ``path`` only once the block ends without error."""
    path = Path(path)
    if path.exists() and not path.is_file():  # /dev/stdout or a pipe must not be replaced
        with path.open("wb") as stream:
            yield stream
        return
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as stream:
            yield stream
        partial.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8 text, whole or not at all."""
    with written_aside(path) as stream:
        stream.write(text.encode())


def replace_files(texts: Mapping[Path, str], outdated: Iterable[Path] = ()) -> None:
    """Write files that belong together, and remove ``outdated`` ones.

    The old files stay until every new one is on disk, and go before any new one takes its name:
    an interruption can leave a file missing, but never old files beside new ones.
    """
    with ExitStack() as renames:
        for path, text in texts.items():
            stream = renames.enter_context(written_aside(path))
            stream.write(text.encode())
            stream.flush()
        for path in outdated:
            path.unlink(missing_ok=True)
        for path in texts:
            path.resolve().unlink(missing_ok=True)


def check_format_version(path: PathLike, found: object, supported: int) -> None:
    """Refuse a file that a later release wrote."""
    if not isinstance(found, int) or found > supported:
        raise InputError(
            f"{path} has format version {found}, but this release reads up to {supported}; "
            "upgrade onmt-clip4cap"
        )
