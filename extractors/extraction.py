"""Filling a feature folder from videos."""

import hashlib
import logging
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

import numpy as np
import torch.distributed as dist
from tqdm.contrib.logging import logging_redirect_tqdm

from onmt_clip4cap.compute.processes import Process
from onmt_clip4cap.compute.progress import progress_bar
from onmt_clip4cap.corpora.ids import id_of_file
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.backbones.backbone import Backbone
from onmt_clip4cap.extractors.backbones.recorded import load_recorded
from onmt_clip4cap.extractors.encoder import VideoEncoder
from onmt_clip4cap.extractors.settings import DEFAULT_HARDWARE, DEFAULT_SAMPLING, Hardware, Sampling
from onmt_clip4cap.extractors.video.files import find_videos, fingerprint
from onmt_clip4cap.extractors.video.workers import VideoError
from onmt_clip4cap.features import (
    exchange_places,
    read_manifest,
    read_source,
    record_manifest,
    write_features,
)
from onmt_clip4cap.storage import PathLike
from onmt_clip4cap.storage.manifests import BackboneId
from onmt_clip4cap.storage.writing import resolved

logger = logging.getLogger(__name__)


@dataclass
class Extraction:
    """What became of each video, by id."""

    written: list[str] = field(default_factory=list)
    up_to_date: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)  # with the file and the reason


def extract(
    sources: Iterable[PathLike],
    folder: PathLike,
    backbone: str | None = None,
    vtm: PathLike | None = None,
    sampling: Sampling | None = None,
    hardware: Hardware = DEFAULT_HARDWARE,
    share: Process | None = None,
    overwrite: bool = False,
) -> Extraction:
    """Write ``<video id>.npy`` for each video whose features are missing or outdated.

    A bad video does not stop the others: look for it in the result's ``failed``.

    Args:
        sources: video files, and folders to search for them.
        folder: the feature folder. If it has features, their weights and sampling are the
            defaults, and others are refused.
        backbone: an open_clip or timm model's name; by default OpenAI's ViT-B/32.
        vtm: a file of tuned weights, in place of ``backbone``.
        sampling: which frames to encode.
        hardware: the device, the precision and the number of decoders.
        share: do only every ``world_size``-th video, from the ``rank``-th on. By default these
            are the ``WORLD_SIZE`` and ``RANK`` that ``torchrun`` sets.
        overwrite: replace the features of other videos that have the same ids.
    """
    share = share or Process.from_environment()
    if not 0 <= share.rank < share.world_size:
        raise InputError(f"there is no share {share.rank} of {share.world_size}; count from 0")
    videos = list(find_videos(sources).values())[share.rank :: share.world_size]
    if share.world_size > 1:
        logger.info("Share %d of %d has %d videos", share.rank, share.world_size, len(videos))
    image_model: str | tuple[Backbone, BackboneId] | None = backbone
    if backbone is None and vtm is None and (earlier := read_manifest(folder)):
        image_model = load_recorded(earlier.weights, str(folder), None, None), earlier.weights
    encoder = VideoEncoder(image_model, vtm, sampling or sampling_in(folder), hardware)
    record_manifest(folder, encoder.manifest)
    return fill_folder(Path(folder), videos, encoder, overwrite)


def sampling_in(folder: PathLike) -> Sampling:
    """Return how a folder's features were sampled or, for a new folder, the paper's way."""
    manifest = read_manifest(folder)
    return manifest.sampling if manifest else DEFAULT_SAMPLING


def wait_for_other_processes() -> None:
    """Under ``torchrun``, which stops all processes once one fails, let the others finish."""
    if dist.is_available() and dist.is_torchelastic_launched():
        dist.init_process_group("gloo", timeout=timedelta(days=7))
        dist.barrier()
        dist.destroy_process_group()


def fill_folder(
    folder: Path, videos: list[Path], encoder: VideoEncoder, overwrite: bool = False
) -> Extraction:
    """Do the work of :func:`extract`, in a folder whose manifest is already the encoder's."""
    extraction = Extraction()
    files = _FeatureFiles(folder, videos, overwrite)
    to_do = []
    for video in videos:
        if files.is_up_to_date(video):
            extraction.up_to_date.append(id_of_file(video))
        elif refusal := files.refusal(video):
            _fail(extraction, video, refusal)
        else:
            to_do.append(video)
    outcomes = progress_bar(encoder.encode_videos(to_do), total=len(to_do), unit="video")
    with logging_redirect_tqdm():
        for video, outcome in outcomes:
            if isinstance(outcome, VideoError):
                _fail(extraction, video, str(outcome))
            elif refusal := files.refusal(video):  # another command has come in between
                _fail(extraction, video, refusal)
            else:
                files.write(video, outcome)
                extraction.written.append(id_of_file(video))
    return extraction


def _fail(extraction: Extraction, video: Path, reason: str) -> None:
    logger.warning("%s", reason)
    extraction.failed[id_of_file(video)] = reason


class _FeatureFiles:
    """Tells a video that has changed from another of the same name, by where each was seen."""

    def __init__(self, folder: Path, videos: list[Path], overwrite: bool) -> None:
        self._overwrite = overwrite
        stored = {id_of_file(path): path for path in sorted(folder.glob("*.npy"))}
        ids = {video: id_of_file(video) for video in videos}
        self._paths = {video: stored.get(x, folder / f"{x}.npy") for video, x in ids.items()}
        self._sources = {video: fingerprint(video) for video in videos}
        places = {f"{ids[video]} {x}": _place(video) for video, x in self._sources.items() if x}
        self._last_places = exchange_places(folder, places)

    def is_up_to_date(self, video: Path) -> bool:
        source = self._sources[video]
        return bool(source) and read_source(self._paths[video]) == source

    def refusal(self, video: Path) -> str | None:
        found, source = read_source(self._paths[video]), self._sources[video]
        is_own = self._last_places.get(f"{id_of_file(video)} {found}") == _place(video)
        if self._overwrite or is_own or not source or found in (None, source):
            return None
        return (
            f"{video}: {self._paths[video]} holds the features of another video of that name; "
            "rename this one, extract it into another folder, or pass --overwrite"
        )

    def write(self, video: Path, features: np.ndarray) -> None:
        write_features(self._paths[video], features, self._sources[video])


def _place(video: Path) -> str:
    """Digest a path, so that a feature folder can be given away without it."""
    return hashlib.sha256(bytes(resolved(video))).hexdigest()[:16]
