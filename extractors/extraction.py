"""Filling a feature folder from videos."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.encoder import VideoEncoder
from onmt_clip4cap.extractors.programs import VideoError
from onmt_clip4cap.extractors.settings import DEFAULT_HARDWARE, DEFAULT_SAMPLING, Hardware, Sampling
from onmt_clip4cap.extractors.video_files import find_videos, fingerprint
from onmt_clip4cap.features import read_source, record_manifest, write_features
from onmt_clip4cap.processes import Process
from onmt_clip4cap.storage import PathLike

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
    sampling: Sampling = DEFAULT_SAMPLING,
    hardware: Hardware = DEFAULT_HARDWARE,
    share: Process | None = None,
) -> Extraction:
    """Write ``<video id>.npy`` for each video whose features are missing or outdated.

    A bad video does not stop the others: look for it in the result's ``failed``.

    Args:
        sources: video files, and folders to search for them.
        folder: the feature folder. If it exists, its weights and sampling must be these.
        backbone: an open_clip or timm model's name; by default OpenAI's ViT-B/32.
        vtm: a file of tuned weights, in place of ``backbone``.
        sampling: which frames to encode.
        hardware: the device, the precision and the number of decoders.
        share: do only every ``world_size``-th video, from the ``rank``-th on. By default these
            are the ``WORLD_SIZE`` and ``RANK`` that ``torchrun`` sets.
    """
    share = share or Process.from_environment()
    if not 0 <= share.rank < share.world_size:
        raise InputError(f"there is no share {share.rank} of {share.world_size}; count from 0")
    videos = list(find_videos(sources).values())[share.rank :: share.world_size]
    if share.world_size > 1:
        logger.info("Share %d of %d has %d videos", share.rank, share.world_size, len(videos))
    encoder = VideoEncoder(backbone, vtm, sampling, hardware)
    record_manifest(folder, encoder.manifest)
    return fill_folder(Path(folder), videos, encoder)


def wait_for_other_processes() -> None:
    """Under ``torchrun``, which stops all processes once one fails, let the others finish."""
    if dist.is_available() and dist.is_torchelastic_launched():
        dist.init_process_group("gloo", timeout=timedelta(days=7))
        dist.barrier()
        dist.destroy_process_group()


def fill_folder(folder: Path, videos: list[Path], encoder: VideoEncoder) -> Extraction:
    """Do the work of :func:`extract`, in a folder whose manifest is already the encoder's."""
    extraction = Extraction()
    to_do = {}
    for video in videos:
        source = fingerprint(video)
        if source == read_source(folder / f"{video.stem}.npy"):
            extraction.up_to_date.append(video.stem)
        else:
            to_do[video] = source
    outcomes = tqdm(encoder.encode_videos(to_do), total=len(to_do), unit="video", disable=None)
    with logging_redirect_tqdm():
        for video, outcome in outcomes:
            if isinstance(outcome, VideoError):
                logger.warning("%s", outcome)
                extraction.failed[video.stem] = str(outcome)
            else:
                write_features(folder / f"{video.stem}.npy", outcome, to_do[video])
                extraction.written.append(video.stem)
    return extraction
