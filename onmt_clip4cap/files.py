"""Reading users' text files, and writing files that are either whole or absent."""

import errno
import logging
import math
import os
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, TypeAlias

from onmt_clip4cap.errors import InputError

logger = logging.getLogger(__name__)

PathLike: TypeAlias = str | os.PathLike[str]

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
        nameless = _open_nameless(target.parent)
        with nameless or partial.open("xb") as stream:
            yield stream
            if nameless and _link(stream, target):
                return
            if nameless:  # a link cannot replace a file
                _link(stream, partial)
        partial.replace(target)
    except OSError as error:
        if error.errno is None and str(error).endswith(" written"):  # numpy's "9 requested and 4"
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path)) from error
        if error.errno and error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def _open_nameless(folder: Path) -> BinaryIO | None:
    """Open a file that vanishes with a killed process. Only Linux has them, and not on NFS."""
    try:
        return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    except (AttributeError, OSError):
        return None


def _link(nameless: BinaryIO, path: Path) -> bool:
    """Give a file its name, unless that is taken."""
    nameless.flush()
    try:
        # Any src_dir_fd makes Python call linkat, which follows the link in /proc.
        os.link(f"/proc/self/fd/{nameless.fileno()}", path, src_dir_fd=nameless.fileno())
    except FileExistsError:
        return False
    except OSError as error:
        raise OSError(error.errno, error.strerror) from error  # without the name in /proc
    return True


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8 text, whole or not at all."""
    with written_aside(path) as stream:
        stream.write(text.encode())


def replace_files(contents: Mapping[Path, str | bytes], outdated: Iterable[Path] = ()) -> None:
    """Write files that belong together, and remove ``outdated`` ones.

    The old files stay until every new one is on disk, and go before any new one takes its name:
    an interruption can leave a file missing, but never old files beside new ones. The first file
    goes first and comes back last, so it is there only when all are.
    """
    encoded = {path: x.encode() if isinstance(x, str) else x for path, x in contents.items()}
    outdated = [path for path in outdated if os.path.lexists(path)]
    if not outdated and all(x.is_file() and x.read_bytes() == encoded[x] for x in encoded):
        return  # a rerun must not take the files away from a command that is reading them
    with ExitStack() as renames:
        for path, content in encoded.items():
            stream = renames.enter_context(written_aside(path))
            stream.write(content)
            stream.flush()
        for path in [*(path.resolve() for path in contents), *outdated]:
            path.unlink(missing_ok=True)


def check_is_no_input(output: PathLike, inputs: Iterable[PathLike | None]) -> None:
    """Refuse to write over a file that the same command reads."""
    if Path(output).resolve() in {Path(path).resolve() for path in inputs if path}:
        raise InputError(f"{output} is one of the inputs; choose another name for the output")


def check_format_version(path: PathLike, found: object, supported: int) -> None:
    """Refuse a file that a later release wrote."""
    if not isinstance(found, int) or found > supported:
        raise InputError(
            f"{path} has format version {found}, but this release reads up to {supported}; "
            "upgrade onmt-clip4cap"
        )
