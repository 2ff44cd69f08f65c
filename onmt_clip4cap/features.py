"""The feature folder's format, for its writer and its readers."""

import json
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

import numpy as np

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.storage import PathLike, check_format_version
from onmt_clip4cap.storage.manifests import FORMAT_VERSION, Manifest, check_same_origin
from onmt_clip4cap.storage.text import read_bytes
from onmt_clip4cap.storage.writing import write_text, written_aside

MANIFEST_NAME = "manifest.json"
PLACES_NAME = ".places.json"
MAX_FEATURE_BYTES = 2**30  # a file; an hour of 2048-d features at 30 frames a second fits


def read_manifest(folder: PathLike) -> Manifest | None:
    """Read a feature folder's manifest; folders from other tools have none."""
    path = Path(folder) / MANIFEST_NAME
    if not path.exists():
        return None
    try:
        content = json.loads(read_bytes(path))
        check_format_version(path, content["format_version"], FORMAT_VERSION)
        return Manifest.from_dict(content, path)
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a feature manifest ({error!r})") from error


def common_manifest(paths: Iterable[Path]) -> Manifest | None:
    """Return how the files were made, if their folders say; refuse a mix of image models."""
    common, source = None, None
    for folder in dict.fromkeys(path.parent for path in paths):
        manifest = read_manifest(folder)
        check_same_origin(common, source, manifest, folder)
        if common is None:
            common, source = manifest, folder
    return common


def record_manifest(folder: PathLike, manifest: Manifest) -> None:
    """Claim a folder for features of one kind, or refuse if it holds another kind."""
    folder = Path(folder)
    with _locked(folder):
        found = read_manifest(folder)
        if found is None and any(folder.glob("*.npy")):
            raise InputError(
                f"{folder} holds features of unknown origin (it has no {MANIFEST_NAME}); "
                "extract into another folder"
            )
        if found is not None:
            if (
                found.weights.digest != manifest.weights.digest
                or found.sampling != manifest.sampling
            ):
                raise InputError(
                    f"{folder} holds features from {found}, which cannot be mixed with features "
                    f"from {manifest}; extract into another folder"
                )
            precisions = tuple(sorted({*found.precisions, *manifest.precisions}))
            manifest = replace(found, precisions=precisions)
        if manifest != found:
            write_text(folder / MANIFEST_NAME, json.dumps(manifest.to_dict(), indent=2) + "\n")


def exchange_places(folder: Path, places: dict[str, str]) -> dict[str, str]:
    """Note where some videos are now, and return where all of a folder's videos last were."""
    path = folder / PLACES_NAME
    with _locked(folder):
        try:
            known = dict(json.loads(path.read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            known = {}  # which only makes extraction more careful
        if places.items() - known.items():
            write_text(path, json.dumps(known | places, indent=0, sort_keys=True))
    return known


def _locked(folder: Path) -> AbstractContextManager:
    from filelock import FileLock

    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / ".manifest.lock")


def read_features(path: PathLike) -> np.ndarray:
    """Read and check one video's features, as float32 ``(n_frames, dim)``."""
    if Path(path).stat().st_size > MAX_FEATURE_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_FEATURE_BYTES // 2**20} MiB")
    with Path(path).open("rb") as stream:
        try:
            features = np.lib.format.read_array(stream, allow_pickle=False)
        except Exception as error:  # a damaged header can raise nearly anything
            raise InputError(f"{path} is damaged, or is not a .npy array: {error}") from error
    if features.ndim == 3 and features.shape[1] == 1:
        features = features[:, 0]
    if features.ndim != 2 or features.size == 0:
        raise InputError(
            f"{path} has shape {features.shape}; features are (frames, 1, dim) or (frames, dim), "
            "with at least one frame"
        )
    if features.dtype.kind != "f":
        raise InputError(f"{path} holds {features.dtype} values; features are floats")
    features = np.ascontiguousarray(features, dtype=np.float32)
    if not np.isfinite(features).all():
        raise InputError(f"{path} holds NaN or infinite values; extract it again")
    return features


def write_features(path: PathLike, features: np.ndarray, source: str = "") -> None:
    """Write ``(n_frames, dim)`` features as the ``(n_frames, 1, dim)`` that OpenNMT-py reads.

    ``source``, the video's fingerprint, follows the array, where ``numpy.load`` does not look.
    Being in the same file, the two cannot get out of step.
    """
    with written_aside(path) as stream:
        np.save(stream, features[:, None].astype(np.float32))
        stream.write(source.encode())


def read_source(path: PathLike) -> str | None:
    """Return the video's fingerprint, which may be empty; None if the file is absent or damaged."""
    try:
        with Path(path).open("rb") as stream:
            np.lib.format.read_array(stream, allow_pickle=False)
            return stream.read(256).decode()
    except (FileNotFoundError, ValueError, MemoryError):
        return None
