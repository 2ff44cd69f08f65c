"""Finding video files, and telling when one has changed."""

import hashlib
import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from onmt_clip4cap.corpora.ids import id_of_file
from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.storage import PathLike
from onmt_clip4cap.storage.outputs import VIDEO_EXTENSIONS
from onmt_clip4cap.storage.writing import resolved

logger = logging.getLogger(__name__)

FINGERPRINT_BLOCKS = 16
FINGERPRINT_BLOCK_BYTES = 1 << 16


def find_videos(sources: Iterable[PathLike]) -> dict[str, Path]:
    """Map video ids, in order, to the named files and to the videos anywhere in named folders."""
    videos: dict[str, Path] = {}
    clashes = []
    for source in map(Path, sources):
        if not source.exists():
            raise InputError(f"{source}: there is no such file or folder")
        for path in videos_in(source) if source.is_dir() else [source]:
            first = videos.setdefault(id_of_file(path), path)
            if first != path and resolved(first) != resolved(path):
                clashes.append(f"{first} and {path} are both {id_of_file(path)!r}")
    if clashes:
        raise InputError(
            "a video's id is its file name without the extension, and ids must differ, "
            f"but {listed(clashes, limit=3)}"
        )
    return dict(sorted(videos.items()))


def videos_in(folder: Path) -> list[Path]:
    """List the videos anywhere in a folder."""
    files = list(_visible_files(folder, ancestors=frozenset()))
    videos = [path for path in files if VIDEO_EXTENSIONS.fullmatch(path.suffix)]
    if not videos:
        raise InputError(f"{folder} holds no file with a video's extension, such as .mp4")
    if others := [path.name for path in files if not VIDEO_EXTENSIONS.fullmatch(path.suffix)]:
        logger.info("Not taken for videos in %s: %s", folder, listed(others, limit=3))
    return videos


def _visible_files(folder: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    """Walk a folder, following links but not loops, past companions such as ``._a.mp4``."""
    if resolved(folder) in ancestors:
        return
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if not os.path.isdir(path):  # noqa: PTH112 (Path's own raises if it may not look)
            yield path
            continue
        try:
            yield from _visible_files(path, ancestors | {resolved(folder)})
        except OSError as error:
            logger.warning("%s cannot be searched for videos: %s", path, error.strerror)


def fingerprint(path: Path) -> str:
    """Digest a file's size and a megabyte of its content; moving or copying does not change it.

    A file that cannot be read has an empty fingerprint. Decoding it gives the reason.
    """
    if not (os.access(path, os.R_OK) and path.is_file()):
        return ""
    size = path.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    last_start = max(size - FINGERPRINT_BLOCK_BYTES, 0)
    with path.open("rb") as stream:
        for block in range(FINGERPRINT_BLOCKS):
            stream.seek(last_start * block // (FINGERPRINT_BLOCKS - 1))
            digest.update(stream.read(FINGERPRINT_BLOCK_BYTES))
    return digest.hexdigest()[:32]
