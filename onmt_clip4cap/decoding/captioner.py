"""From a checkpoint and video files to captions."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TypeVar

import numpy as np

from onmt_clip4cap import __version__
from onmt_clip4cap.compute.devices import choose_device
from onmt_clip4cap.decoding.describing import Described, Describer, Description, merge_repeats
from onmt_clip4cap.decoding.loading import load_model
from onmt_clip4cap.decoding.recorded_encoder import load_image_model, sampling_of
from onmt_clip4cap.decoding.subtitles import Cue
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.encoder import VideoEncoder, error_if_not_finite
from onmt_clip4cap.extractors.settings import DEFAULT_HARDWARE, Hardware
from onmt_clip4cap.extractors.video.blank import shows_something
from onmt_clip4cap.extractors.video.files import fingerprint
from onmt_clip4cap.extractors.video.segments import Length, decode_segments
from onmt_clip4cap.extractors.video.sources import (
    Encoded,
    Pictures,
    are_pictures,
    as_file,
    frame_pictures,
)
from onmt_clip4cap.extractors.video.spans import WHOLE, Span
from onmt_clip4cap.extractors.video.workers import VideoError
from onmt_clip4cap.starter import STARTER
from onmt_clip4cap.storage import PathLike

CAPTIONS_AT_ONCE = 16  # more would save little time, and delay the first result

Item = TypeVar("Item")


class Captioner:
    """Loads a checkpoint and its image model once, and captions any number of videos.

    Args:
        checkpoint: A file from ``onmt_train`` or ``clip4cap export``; by default, the starter.
        backbone: The image model, if the checkpoint records none, or one that is not built in.
        vtm: The tuned weights that made the features, if they have moved.
        frames_per_second: In place of the rate that the checkpoint records.
        max_frames: In place of the limit that the checkpoint records.
        hardware: The device, the precision and the number of decoders.
        consensus: Choose among this many sampled captions, or with 0 by beam search; by default
            as the checkpoint records.
        frames: Take the middles of this many equal parts, in place of the recorded sampling.
    """

    def __init__(
        self,
        checkpoint: PathLike = STARTER,
        backbone: str | None = None,
        vtm: PathLike | None = None,
        frames_per_second: float | None = None,
        max_frames: int | None = None,
        hardware: Hardware = DEFAULT_HARDWARE,
        consensus: int | None = None,
        frames: int | None = None,
    ) -> None:
        model = load_model(checkpoint, choose_device(hardware.device))
        self._describer = Describer(model, hardware.precision, consensus)
        sampling = sampling_of(model, frames_per_second, max_frames, frames)
        image_model = load_image_model(model, backbone, vtm)
        self._encoder = VideoEncoder(image_model, sampling=sampling, hardware=hardware)
        if model.style and model.style.skips_blank_frames:
            self._encoder.is_wanted = shows_something
        # All that decides the captions, by which a job knows what an earlier one has left it.
        self.identity = (
            f"{__version__} {fingerprint(Path(checkpoint))} {self._encoder.manifest} "
            f"{hardware.precision} {consensus}"
        )

    def caption(
        self, video: Encoded | Pictures, start: float | None = None, end: float | None = None
    ) -> str:
        """Return one sentence for a video. Raises ``VideoError`` if it cannot be decoded.

        Args:
            video: A path, a video file's bytes, an open binary file, PIL images, or RGB frames
                in a ``uint8`` array of shape ``(n_frames, height, width, 3)``.
            start: Where to begin, in seconds as a player counts them.
            end: Where to stop.
        """
        return self.describe(video, start, end).caption

    def describe(
        self,
        video: Encoded | Pictures,
        start: float | None = None,
        end: float | None = None,
        candidates: int = 0,
    ) -> Description:
        """Return what :meth:`caption` does, with its confidence and this many candidates."""
        span = Span(start or 0, math.inf if end is None else end)
        if not are_pictures(video):
            with as_file(video) as path:  # type: ignore[arg-type]
                return self._describe([self._encoder.encode_video(path, span)], candidates)[0]
        if span != WHOLE:
            raise InputError("frames have no times, so give only those from the start to the end")
        frames = frame_pictures(video, self._encoder.reader.sampling, self._encoder.reader.framing)
        return self._describe([self._encoded(frames, "the frames")], candidates)[0]

    def caption_all(self, videos: Iterable[PathLike]) -> Iterator[tuple[Path, str | VideoError]]:
        """Yield each video, in order, with its sentence or with the error that says why not.

        This is quicker than a call of :meth:`caption` for each.
        """
        for path, outcome in self.describe_all(videos):
            yield path, outcome if isinstance(outcome, VideoError) else outcome.caption

    def describe_all(
        self, videos: Iterable[PathLike], candidates: int = 0
    ) -> Iterator[tuple[Path, Description | VideoError]]:
        """Do what :meth:`caption_all` does, with descriptions in place of sentences."""
        if isinstance(videos, str | Path):
            videos = [videos]
        for batch in _batches(self._encoder.encode_videos(videos)):
            features = [x for _, x in batch if isinstance(x, np.ndarray)]
            descriptions = iter(self._describe(features, candidates))
            for path, outcome in batch:
                yield path, outcome if isinstance(outcome, VideoError) else next(descriptions)

    def caption_segments(self, video: Encoded, length: Length = "scenes") -> Iterator[Cue]:
        """Caption a video piece by piece as it is decoded, and join neighbours that read the same.

        Args:
            length: Each segment's seconds, or ``"scenes"`` to cut where the picture changes.
        """
        segments = self.describe_segments(video, length)
        return (Cue(start, end, said.caption) for start, end, said in segments if said.caption)

    def describe_segments(
        self, video: Encoded, length: Length = "scenes", candidates: int = 0
    ) -> Iterator[Described]:
        """Yield the start, end and description of each of those cues, and of blank stretches."""
        return merge_repeats(self._segments(video, length, candidates))

    def _segments(self, video: Encoded, length: Length, candidates: int) -> Iterator[Described]:
        with as_file(video) as path:
            segments = decode_segments(path, self._encoder.reader, length)
            encoded = ((start, end, self._encoded(x, path)) for start, end, x in segments)
            for batch in _batches(encoded):
                starts, ends, features = zip(*batch, strict=True)
                yield from zip(starts, ends, self._describe(features, candidates), strict=True)

    def _encoded(self, frames: np.ndarray, source: object) -> np.ndarray:
        frames = np.array([*filter(self._encoder.is_wanted, frames)])
        features = self._encoder.encode_frames(frames) if len(frames) else frames
        if error := error_if_not_finite(features, source):
            raise error
        return features

    def _describe(self, videos: Sequence[np.ndarray], candidates: int) -> list[Description]:
        return self._describer(videos, self._encoder.manifest.weights.backbone, candidates)


def _batches(items: Iterator[Item]) -> Iterator[list[Item]]:
    while batch := list(islice(items, CAPTIONS_AT_ONCE)):
        yield batch
