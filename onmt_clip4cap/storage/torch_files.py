"""Files in ``torch.save``'s format, loaded without running code from them."""

import io
import os
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import safetensors.torch
import torch

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.storage import PathLike
from onmt_clip4cap.storage.old_torch_files import is_old_container, load_old_container
from onmt_clip4cap.storage.pickle_limits import check_pickle
from onmt_clip4cap.storage.writing import written_aside

MAX_SHARING = 16  # tied weights use their bytes several times over


def is_torch_file(path: PathLike) -> bool:
    with Path(path).open("rb") as stream:
        return is_old_container(stream) or zipfile.is_zipfile(stream)


def load_torch_file(path: PathLike) -> Any:
    """Load a ``torch.save`` or ``.safetensors`` file onto the CPU."""
    with Path(path).open("rb") as stream:
        try:
            if Path(path).suffix == ".safetensors":
                return safetensors.torch.load_file(path)
            load = load_old_container if is_old_container(stream) else _load_archive
            content = load(stream)
        except Exception as error:  # a damaged pickle can raise nearly anything
            if refused := re.search(r"GLOBAL (\S+)", str(error)):
                raise InputError(
                    f"{path} holds a {refused[1]}, and loading that could run code from the file"
                ) from error
            if isinstance(error, MemoryError) or "allocate memory" in str(error):
                raise InputError(f"{path} asks for more memory than it may have") from error
            raise InputError(f"{path} is damaged, or is not a PyTorch file") from error
    check_tensor_sizes([content], path)
    return content


def _load_archive(stream: BinaryIO) -> Any:
    file_bytes = os.fstat(stream.fileno()).st_size
    with zipfile.ZipFile(stream) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_SHARING * file_bytes:
            raise MemoryError
        for entry in archive.infolist():
            if entry.filename.lower().endswith("/data.pkl"):
                check_pickle(io.BytesIO(archive.read(entry)), file_bytes)
    stream.seek(0)
    return torch.load(stream, map_location="cpu", weights_only=True)


def check_tensor_sizes(contents: Iterable[object], path: PathLike) -> None:
    """Refuse tensors far larger than their file: with a stride of 0, one value fills any shape."""
    n_bytes, waiting, seen = 0, list(contents), set()
    while waiting:
        item = waiting.pop()
        if isinstance(item, torch.Tensor):
            n_bytes += item.numel() * item.element_size()
        elif isinstance(item, dict | list | tuple) and id(item) not in seen:
            seen.add(id(item))
            waiting += item.values() if isinstance(item, dict) else item
    if n_bytes > MAX_SHARING * Path(path).stat().st_size:
        raise InputError(f"{path} claims {n_bytes:,} bytes of tensors, far more than it holds")


def torch_bytes(content: object) -> bytes:
    """Give what ``torch.save`` would write."""
    buffer = io.BytesIO()
    torch.save(content, buffer)
    return buffer.getvalue()


def save_torch_file(content: object, path: PathLike) -> None:
    """Save like ``torch.save``, whole or not at all."""
    with written_aside(path, synced=True) as stream:
        try:
            torch.save(content, stream)
        except RuntimeError as error:
            # torch hides a full disk behind an error from closing its archive.
            if isinstance(error.__context__, OSError):
                raise error.__context__ from None
            raise
