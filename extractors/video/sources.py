"""Videos that a program holds, in place of files: bytes, open files and pictures."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO, TextIOBase
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import BinaryIO, TypeAlias, TypeGuard

import av
import numpy as np
from PIL import Image, ImageOps

from onmt_clip4cap.extractors.sampling import choose_frames
from onmt_clip4cap.extractors.settings import Framing, Sampling
from onmt_clip4cap.extractors.video.pictures import Converter
from onmt_clip4cap.extractors.video.workers import VideoError
from onmt_clip4cap.storage import PathLike

Encoded: TypeAlias = PathLike | bytes | bytearray | memoryview | BinaryIO
Picture: TypeAlias = Image.Image | np.ndarray
Pictures: TypeAlias = Picture | Sequence[Picture]


def are_pictures(video: Encoded | Pictures) -> TypeGuard[Pictures]:
    return isinstance(video, Image.Image | np.ndarray | list | tuple)


@contextmanager
def as_file(video: Encoded) -> Iterator[Path]:
    """Give a path that a worker can open: the video's own, or a private copy's."""
    if isinstance(video, str | os.PathLike):
        yield Path(video)
        return
    stream = BytesIO(video) if isinstance(video, bytes | bytearray | memoryview) else video
    if isinstance(stream, TextIOBase) or not hasattr(stream, "read"):
        raise VideoError(
            f"a {type(video).__name__} is not a video; give a path, bytes, a file opened with "
            "'rb', a numpy array or PIL images"
        )
    with NamedTemporaryFile(prefix="clip4cap-") as copy:
        shutil.copyfileobj(stream, copy)
        copy.flush()
        try:
            yield Path(copy.name)
        except VideoError as error:
            name = name if isinstance(name := getattr(video, "name", None), str) else "the video"
            raise VideoError(str(error).replace(copy.name, name)) from None


def frame_pictures(pictures: Pictures, sampling: Sampling, framing: Framing) -> np.ndarray:
    """Sample pictures as if taken at the sampling's rate, into ``(n_frames, size, size, 3)``."""
    if isinstance(pictures, Image.Image) or getattr(pictures, "ndim", 4) != 4:
        pictures = [pictures]  # type: ignore[list-item]
    if not len(pictures):
        raise VideoError("there are no frames")
    edges = np.arange(len(pictures) + 1) / sampling.frames_per_second
    convert = Converter(framing)
    kept = (_rgb(pictures[index]) for index in choose_frames(edges[:-1], edges[-1], sampling))
    return np.stack([convert(av.VideoFrame.from_ndarray(rgb, format="rgb24")) for rgb in kept])


def _rgb(picture: Picture) -> np.ndarray:
    # Converting deeper modes would clip their values.
    if isinstance(picture, Image.Image) and not picture.mode.startswith(("I", "F")):
        return np.asarray(ImageOps.exif_transpose(picture).convert("RGB"))
    picture = np.asarray(picture)
    if picture.dtype != np.uint8 or picture.shape[2:] != (3,) or not picture.size:
        raise VideoError(
            "a frame must be an 8-bit PIL image, or a (height, width, 3) uint8 array of RGB; "
            f"this one has shape {picture.shape} and type {picture.dtype}"
        )
    return np.ascontiguousarray(picture)
