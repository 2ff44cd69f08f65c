"""Writing files that are either whole or absent."""

import errno
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from onmt_clip4cap.storage import PathLike


@contextmanager
def written_aside(path: PathLike, synced: bool = False) -> Iterator[BinaryIO]:
    """Give a binary file that takes the name ``path`` only once the block ends without error.

    A file that it replaces passes on its permissions.

    Args:
        synced: wait until the disk has the file, so that not even a power cut loses it.
    """
    path = Path(path)
    if is_stream(path):
        # Opening /dev/stdout by its name would empty the file that the shell appends to.
        descriptor = _descriptor(path)
        with open(path if descriptor is None else os.dup(descriptor), "wb") as stream:  # noqa: PTH123
            yield stream
        return
    target = resolved(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name[:40]}.{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as stream:
            with suppress(FileNotFoundError, PermissionError):  # FAT and SMB have no modes
                shutil.copymode(target, partial)
            yield stream
            if synced:
                stream.flush()
                os.fsync(stream.fileno())
        partial.replace(target)
        if synced:
            with suppress(OSError), ExitStack() as stack:  # some network file systems cannot
                stack.callback(os.close, folder := os.open(target.parent, os.O_RDONLY))
                os.fsync(folder)
    except OSError as error:
        if error.errno is None and str(error).endswith(" written"):  # numpy's "9 requested and 4"
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path)) from error
        if error.errno and error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def remove_partials(folder: Path, names: str = "*") -> None:
    """Remove what killed writers of these names have left. No other may be writing them."""
    for partial in folder.glob(f".{names}.partial"):
        partial.unlink()


def resolved(path: PathLike) -> Path:
    """Follow links. Unlike ``Path.resolve``, this leaves a loop for the next access to report."""
    return Path(os.path.realpath(path))


def is_stream(path: Path) -> bool:
    """Tell a pipe, a device or an open descriptor from a file that can be replaced."""
    return _descriptor(path) is not None or (path.exists() and not path.is_file())


def _descriptor(path: Path) -> int | None:
    numbered = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d+)", str(path))
    return int(numbered[1]) if numbered else {"/dev/stdout": 1, "/dev/stderr": 2}.get(str(path))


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
        for path in [*map(resolved, contents), *outdated]:
            path.unlink(missing_ok=True)
