"""A loaded image model that turns videos into one feature vector a frame."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from onmt_clip4cap.compute.devices import choose_device, survive_forks
from onmt_clip4cap.extractors.backbones.backbone import Backbone
from onmt_clip4cap.extractors.backbones.inference import for_inference
from onmt_clip4cap.extractors.backbones.recorded import load_recorded
from onmt_clip4cap.extractors.backbones.tuned import load_weights
from onmt_clip4cap.extractors.settings import DEFAULT_HARDWARE, DEFAULT_SAMPLING, Hardware, Sampling
from onmt_clip4cap.extractors.video.frames import FrameReader
from onmt_clip4cap.extractors.video.read_ahead import decode_ahead
from onmt_clip4cap.extractors.video.spans import WHOLE, Span
from onmt_clip4cap.extractors.video.workers import VideoError
from onmt_clip4cap.storage import PathLike
from onmt_clip4cap.storage.manifests import BackboneId, Manifest

BATCH_FRAMES_CPU = 32
BATCH_PATCHES_CPU = 1568  # more would push a layer's results out of the processor's cache
BATCH_FRAMES_GPU = 256

Outcome = np.ndarray | VideoError


class VideoEncoder:
    """Loads an image model once, and encodes any number of videos with it.

    Args:
        backbone: an open_clip or timm model's name, by default OpenAI's ViT-B/32; or a model that
            is already loaded, with its identity.
        vtm: a file of tuned weights, in place of ``backbone``.
        sampling: which frames to encode.
        hardware: the device, the precision and the number of decoders.
    """

    def __init__(
        self,
        backbone: str | tuple[Backbone, BackboneId] | None = None,
        vtm: PathLike | None = None,
        sampling: Sampling = DEFAULT_SAMPLING,
        hardware: Hardware = DEFAULT_HARDWARE,
    ) -> None:
        survive_forks()
        self.hardware = hardware
        self.device = choose_device(hardware.device)
        loaded = backbone if isinstance(backbone, tuple) else load_weights(backbone, vtm)
        image_model, weights = loaded
        self._encode, dtype = for_inference(image_model, self.device, hardware.precision)
        self.is_wanted: Callable[[np.ndarray], bool] = lambda _: True  # of a decoded frame
        self.batch_frames = _batch_frames(image_model, self.device)
        self.reader = FrameReader(sampling, image_model.framing, hardware.timeout_seconds)
        self.manifest = Manifest(weights, sampling, (str(dtype).removeprefix("torch."),))

    @classmethod
    def from_manifest(
        cls,
        manifest: Manifest,
        vtm: PathLike | None = None,
        hardware: Hardware = DEFAULT_HARDWARE,
        backbone: str | None = None,
    ) -> "VideoEncoder":
        """Rebuild the encoder that made some features.

        Give moved tuned weights as ``vtm``, and a model that is not built in as ``backbone``.
        """
        loaded = load_recorded(manifest.weights, "the manifest", backbone, vtm)
        return cls((loaded, manifest.weights), sampling=manifest.sampling, hardware=hardware)

    @torch.inference_mode()
    def encode_frames(self, frames: np.ndarray) -> np.ndarray:
        """Map ``(n_frames, size, size, 3)`` RGB bytes to float32 ``(n_frames, dim)``."""
        # A lone frame would take other kernels, and round differently than in a batch.
        batch = np.repeat(frames, 2, axis=0) if len(frames) == 1 else frames
        return self._encode(torch.from_numpy(batch))[: len(frames)].float().cpu().numpy()

    def encode_video(self, path: PathLike, span: Span = WHOLE) -> np.ndarray:
        """Return one video's float32 ``(n_frames, dim)`` features."""
        [(_, outcome)] = self.encode_videos([path], span)
        if isinstance(outcome, VideoError):
            raise outcome
        return outcome

    def encode_videos(
        self, paths: Iterable[PathLike], span: Span = WHOLE
    ) -> Iterator[tuple[Path, Outcome]]:
        """Yield each path, in order, with its features or with the error that says why not.

        Later videos are decoded meanwhile, and a batch of frames can span videos.
        """
        batch = _PendingFrames(self.encode_frames)
        waiting: deque[_Job] = deque()
        videos = decode_ahead(map(Path, paths), self.reader, self.hardware.decoders, span)
        for path, frames in videos:
            job = _Job(path)
            try:
                for frame in filter(self.is_wanted, frames):
                    batch.add(job, frame)
                    if len(batch.frames) == self.batch_frames:
                        batch.encode()
                        while waiting:
                            yield waiting.popleft().result()
            except VideoError as error:
                job.error = error
            waiting.append(job)
            while waiting and not batch.frames:
                yield waiting.popleft().result()
        batch.encode()
        yield from (job.result() for job in waiting)


def _batch_frames(backbone: Backbone, device: torch.device) -> int:
    if device.type != "cpu":
        return BATCH_FRAMES_GPU
    n_patches = (backbone.sizes.size // backbone.sizes.patch_size) ** 2 if backbone.sizes else 1
    return min(max(BATCH_PATCHES_CPU // n_patches, 2), BATCH_FRAMES_CPU)


def error_if_not_finite(features: np.ndarray, source: object) -> VideoError | None:
    if np.isfinite(features).all():
        return None
    return VideoError(f"{source}: its features are not finite; try --precision fp32")


@dataclass
class _Job:
    """One video on its way through the batches."""

    path: Path
    rows: list[np.ndarray] = field(default_factory=list)
    error: VideoError | None = None

    def result(self) -> tuple[Path, Outcome]:
        if self.error:
            return self.path, self.error
        features = np.array(self.rows)
        return self.path, error_if_not_finite(features, self.path) or features


@dataclass
class _PendingFrames:
    """Frames that wait to be encoded, each with the video that it came from."""

    encode_frames: Callable[[np.ndarray], np.ndarray]
    frames: list[np.ndarray] = field(default_factory=list)
    owners: list[_Job] = field(default_factory=list)

    def add(self, owner: _Job, frame: np.ndarray) -> None:
        self.frames.append(frame)
        self.owners.append(owner)

    def encode(self) -> None:
        if self.frames:
            rows = self.encode_frames(np.stack(self.frames))
            for owner, row in zip(self.owners, rows, strict=True):
                owner.rows.append(row)
        self.frames, self.owners = [], []
