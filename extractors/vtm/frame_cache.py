"""Decoded frames on disk, so that training decodes a video once and not once an epoch."""

import hashlib
import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from onmt_clip4cap.compute.processes import Process
from onmt_clip4cap.errors import InputError
from onmt_clip4cap.extractors.video.files import fingerprint
from onmt_clip4cap.extractors.video.frames import FrameReader
from onmt_clip4cap.extractors.video.read_ahead import decode_ahead
from onmt_clip4cap.extractors.video.workers import VideoError, refuse_undecodable
from onmt_clip4cap.storage.writing import written_aside


class FrameCache:
    """Some videos' frames, by position in the list of videos.

    A file is named after its video's content and the decoder's settings, so that runs can share
    a folder, and a replaced video is decoded again.
    """

    def __init__(self, folder: Path, videos: Sequence[Path], reader: FrameReader) -> None:
        self._videos, self._reader = videos, reader
        # numpy reads a header with ast, which is not thread-safe in some releases of Python.
        self._opening = threading.Lock()
        self.fingerprints = [fingerprint(video) for video in videos]
        names = map(self._file_name, self.fingerprints)
        self._files = {video: folder / name for video, name in zip(videos, names, strict=True)}

    @property
    def max_bytes(self) -> int:
        """The disk space needed if every video is long enough to have all its frames."""
        frame_bytes = self._reader.framing.size**2 * 3
        return len(self._videos) * self._reader.sampling.max_frames * frame_bytes

    def __getitem__(self, index: int) -> np.ndarray:
        """Return ``(n_frames, size, size, 3)`` bytes, which are read from disk only when used."""
        file = self._files[self._videos[index]]
        try:
            with self._opening:
                return np.load(file, mmap_mode="r")
        except (ValueError, EOFError) as error:
            raise InputError(f"{file} is damaged; delete it and run again") from error

    def fill(self, process: Process, n_decoders: int) -> None:
        """Decode the videos that are not yet there.

        Each process does its own share, and then whatever the others have not done, so none
        waits for another, and a cache on each machine's own disk works too.
        """
        own = self._videos[process.rank :: process.world_size]
        in_turn = dict.fromkeys([*own, *reversed(self._videos)])
        turns = tqdm(in_turn, "Decoding", unit="video", disable=None if process.is_main else True)
        missing = (video for video in turns if not self._files[video].exists())
        errors = []
        for video, frames in decode_ahead(missing, self._reader, n_decoders):
            try:
                stacked = np.stack(list(frames))
            except VideoError as error:
                errors.append(error)
            else:
                with written_aside(self._files[video]) as stream:
                    np.save(stream, stacked)
        refuse_undecodable(errors)

    def _file_name(self, of_video: str) -> str:
        identity = f"{of_video} {self._reader.sampling} {self._reader.framing}"
        return f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}.npy"
