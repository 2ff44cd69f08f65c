"""The feature folder's format, for its writer and its readers."""

import json
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from onmt_clip4cap.errors import InputError, listed
from onmt_clip4cap.extractors.settings import Sampling
from onmt_clip4cap.storage import PathLike
from onmt_clip4cap.storage.text import read_bytes
from onmt_clip4cap.storage.versions import check_format_version
from onmt_clip4cap.storage.writing import write_text, written_aside

FORMAT_VERSION = 1
MANIFEST_NAME = "manifest.json"
PLACES_NAME = ".places.json"
UNRECORDED = "unrecorded/*"  # among tuning videos, those that earlier weights did not name
MAX_FEATURE_BYTES = 2**30  # a file; an hour of 2048-d features at 30 frames a second fits


@dataclass(frozen=True)
class Weights:
    """The identity of the image model that made some features."""

    backbone: str  # as ``clip4cap extract --backbone`` takes it
    digest: str  # of the weights themselves; this alone decides whether two are the same
    vtm: str | None = None  # the file name of tuned weights
    tuned_on: tuple[str, ...] | None = ()  # video ids; None if the tuned weights do not say

    def __str__(self) -> str:
        tuning = f" tuned as {self.vtm}" if self.vtm else ""
        return f"{self.backbone}{tuning} ({self.digest[:12]})"

    @property
    def tuning_videos(self) -> tuple[str, ...]:
        return (UNRECORDED,) if self.tuned_on is None else self.tuned_on

    def refuse_tuned_videos(self, video_ids: Iterable[str], override: str) -> None:
        """Refuse to evaluate on videos whose captions these weights have seen, or may have."""
        seen = sorted(set(self.tuning_videos).intersection(video_ids))
        if seen:
            raise InputError(
                f"{self} was tuned on {len(seen)} of these videos ({listed(seen)}), so scores "
                f"on them would be inflated; leave them out, or pass {override}"
            )
        if UNRECORDED in self.tuning_videos:
            raise InputError(
                f"{self} does not name all the videos that tuned it, and scores on those would be "
                f"inflated; if these are not among them, pass {override}"
            )


@dataclass(frozen=True)
class Manifest:
    """How a folder's features were made."""

    weights: Weights
    sampling: Sampling
    precisions: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.weights} at {self.sampling}"

    def to_dict(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **asdict(self)}

    @classmethod
    def from_dict(cls, content: object, source: object = "the checkpoint's record") -> "Manifest":
        match content:
            case {
                "weights": {
                    "backbone": str(backbone),
                    "digest": str(digest),
                    "vtm": str() | None as vtm,
                    "tuned_on": [*_] | None as tuned_on,
                },
                "sampling": {"frames_per_second": int() | float() as rate, "max_frames": int(most)},
                "precisions": [*precisions],
            } if all(isinstance(text, str) for text in [*precisions, *(tuned_on or ())]):
                weights = Weights(backbone, digest, vtm, None if tuned_on is None else (*tuned_on,))
                return cls(weights, Sampling(rate, most), tuple(precisions))
        raise InputError(f"{source} is not a feature manifest: an entry is missing or misshapen")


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
            if (found.weights.digest, found.sampling) != (
                manifest.weights.digest,
                manifest.sampling,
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
