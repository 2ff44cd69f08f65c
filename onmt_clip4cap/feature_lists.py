"""From the lines of a ``-src`` list to feature files that belong together."""

import logging
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path

from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.features import Manifest, read_manifest
from onmt_clip4cap.storage import PathLike
from onmt_clip4cap.storage.text import composed

logger = logging.getLogger(__name__)


def locate_features(lines: Sequence[str], src_dir: PathLike, list_name: str) -> list[Path]:
    """Find each line's file, named with or without ``.npy``, in ``src_dir`` or as it stands."""
    files_in = cache(_by_composed_name)
    paths = {line: _locate(line, src_dir, files_in) for line in dict.fromkeys(lines)}
    found = {line: path for line, path in paths.items() if path}
    if missing := [line for line in paths if line not in found]:
        raise InputError(
            f"{list_name}: {len(missing)} of {len(paths)} feature files are not in "
            f"{src_dir or 'the current folder (see -src_dir)'}: {listed(missing)}"
        )
    return [found[line] for line in lines]


def _locate(
    line: str, src_dir: PathLike, files_in: Callable[[Path], dict[str, Path]]
) -> Path | None:
    for place in (Path(folder, name) for folder in (src_dir, "") for name in (f"{line}.npy", line)):
        if place.is_file():
            return place
        # The list and the disk may store the same accents in different ways.
        if not line.isascii() and (path := files_in(place.parent).get(composed(place.name))):
            return path
    return None


def _by_composed_name(folder: Path) -> dict[str, Path]:
    return {composed(path.name): path for path in folder.glob("*") if path.is_file()}


def video_id(path: PathLike) -> str:
    return composed(Path(path).name.removesuffix(".npy"))


def common_manifest(paths: Iterable[Path]) -> Manifest | None:
    """Return how the files were made, if their folders say; refuse a mix of image models."""
    common, source = None, None
    for folder in dict.fromkeys(path.parent for path in paths):
        manifest = read_manifest(folder)
        check_same_origin(common, source, manifest, folder)
        if common is None:
            common, source = manifest, folder
    return common


def check_same_origin(
    first: Manifest | None, first_source: object, second: Manifest | None, second_source: object
) -> None:
    """Refuse features from two image models, whose values mean different things."""
    if first is None or second is None:
        return
    if first.weights.digest != second.weights.digest:
        raise InputError(
            f"{first_source} has features of {first.weights}, but {second_source} has features "
            f"of {second.weights}; extract both with the same weights"
        )
    if first.sampling != second.sampling:
        logger.warning(
            "%s has %s, but %s has %s", first_source, first.sampling, second_source, second.sampling
        )
