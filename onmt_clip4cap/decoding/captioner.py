"""From a checkpoint and video files to captions."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TypeVar

import numpy as np

from onmt_clip4cap import __version__
from onmt_clip4cap.compute.devices import choose_device
from onmt_clip4cap.decoding.loading import load_model
from onmt_clip4cap.decoding.recorded_encoder import load_image_model, sampling_of
from onmt_clip4cap.decoding.subtitles import Cue, merge_repeats
from onmt_clip4cap.extractors.encoder import VideoEncoder
from onmt_clip4cap.extractors.settings import DEFAULT_HARDWARE, Hardware
from onmt_clip4cap.extractors.video.files import fingerprint
from onmt_clip4cap.extractors.video.segments import Length, decode_segments
from onmt_clip4cap.extractors.video.workers import VideoError
from onmt_clip4cap.storage import PathLike

CAPTIONS_AT_ONCE = 16  # more would save little time, and delay the first result

Item = TypeVar("Item")


class Captioner:
    """Loads a checkpoint and its image model once, and captions any number of videos.

    Args:
        checkpoint: A file from ``onmt_train`` or ``clip4cap export``.
        backbone: The image model, if the checkpoint records none, or one that is not built in.
        vtm: The tuned weights that made the features, if they have moved.
        frames_per_second: In place of the rate that the checkpoint records.
        max_frames: In place of the limit that the checkpoint records.
        hardware: The device, the precision and the number of decoders.
        consensus: Choose among this many sampled captions, in place of beam search.
    """

    def __init__(
        self,
        checkpoint: PathLike,
        backbone: str | None = None,
        vtm: PathLike | None = None,
        frames_per_second: float | None = None,
        max_frames: int | None = None,
        hardware: Hardware = DEFAULT_HARDWARE,
        consensus: int = 0,
    ) -> None:
        self._model = model = load_model(checkpoint, choose_device(hardware.device))
        self._search = model.search(hardware.precision)
        if consensus:
            self._search.consensus = model.consensus(consensus)
        sampling = sampling_of(model, frames_per_second, max_frames)
        image_model = load_image_model(model, backbone, vtm)
        self._encoder = VideoEncoder(image_model, sampling=sampling, hardware=hardware)
        # All that decides the captions, by which a job knows what an earlier one has left it.
        self.identity = (
            f"{__version__} {fingerprint(Path(checkpoint))} {self._encoder.manifest} "
            f"{hardware.precision} {consensus}"
        )

    def caption(self, video: PathLike) -> str:
        """Return one sentence for a video. Raises ``VideoError`` if it cannot be decoded."""
        return self._captions([self._encoder.encode_video(video)])[0]

    def caption_all(self, videos: Iterable[PathLike]) -> Iterator[tuple[Path, str | VideoError]]:
        """Yield each video, in order, with its sentence or with the error that says why not.

        This is quicker than a call of :meth:`caption` for each.
        """
        if isinstance(videos, str | Path):
            videos = [videos]
        for batch in _batches(self._encoder.encode_videos(videos)):
            captions = iter(self._captions([x for _, x in batch if isinstance(x, np.ndarray)]))
            for path, outcome in batch:
                yield path, outcome if isinstance(outcome, VideoError) else next(captions)

    def caption_segments(self, video: PathLike, length: Length = "scenes") -> Iterator[Cue]:
        """Caption a video piece by piece as it is decoded, and join neighbours that read the same.

        Args:
            length: Each segment's seconds, or ``"scenes"`` to cut where the picture changes.
        """
        return merge_repeats(self._cues(video, length))

    def _cues(self, video: PathLike, length: Length) -> Iterator[Cue]:
        encoded = (
            (start, end, self._encoder.encode_frames(frames))
            for start, end, frames in decode_segments(video, self._encoder.reader, length)
        )
        for batch in _batches(encoded):
            starts, ends, features = zip(*batch, strict=True)
            if not all(np.isfinite(frames).all() for frames in features):
                raise VideoError(f"{video}: its features are not finite; try --precision fp32")
            yield from map(Cue, starts, ends, self._captions(features))

    def _captions(self, videos: Sequence[np.ndarray]) -> list[str]:
        origin = self._encoder.manifest.weights.backbone
        return self._search.best_captions([self._model.fit_video(x, origin) for x in videos])


def _batches(items: Iterator[Item]) -> Iterator[list[Item]]:
    while batch := list(islice(items, CAPTIONS_AT_ONCE)):
        yield batch
