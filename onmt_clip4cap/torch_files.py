"""Files in ``torch.save``'s format, loaded without running code from them."""

import re
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.files import PathLike, written_aside
from onmt_clip4cap.old_torch_files import is_old_container, load_old_container


def load_torch_file(path: PathLike) -> Any:
    """Load a ``torch.save`` or ``.safetensors`` file onto the CPU."""
    with Path(path).open("rb") as stream:
        try:
            if Path(path).suffix == ".safetensors":
                return safetensors.torch.load_file(path)
            if is_old_container(stream):
                return load_old_container(stream)
            return torch.load(stream, map_location="cpu", weights_only=True)
        except Exception as error:  # a damaged pickle can raise nearly anything
            if refused := re.search(r"GLOBAL (\S+)", str(error)):
                raise InputError(
                    f"{path} holds a {refused[1]}, and loading that could run code from the file"
                ) from error
            raise InputError(f"{path} is damaged, or is not a PyTorch file") from error


def save_torch_file(content: object, path: PathLike) -> None:
    """Save like ``torch.save``, whole or not at all."""
    with written_aside(path) as stream:
        try:
            torch.save(content, stream)
        except RuntimeError as error:
            # torch hides a full disk behind an error from closing its archive.
            if isinstance(error.__context__, OSError):
                raise error.__context__ from None
            raise
