"""Tensors in the container that ``torch.save`` wrote before version 1.6.

UniVL's and BERT's files may be this old, and current torch opens them only by running their
pickle. The container is five pickles (a magic number, a protocol, system facts, the content and
its storages' keys), then each storage's length and bytes.
"""

import os
import pickle
from collections import OrderedDict
from typing import Any, BinaryIO

import torch
from torch import Tensor

from onmt_clip4cap.storage.pickle_limits import check_pickle

MAGIC = pickle.dumps(torch.serialization.MAGIC_NUMBER, protocol=2)
N_PICKLES = 5


def _view(storage: Tensor, offset: int, shape: tuple, strides: tuple, *_: object) -> Tensor:
    return storage.as_strided(shape, strides, offset)


GLOBALS = {
    "collections.OrderedDict": OrderedDict,
    "torch._utils._rebuild_tensor_v2": _view,
    "torch.FloatStorage": torch.float32,
    "torch.HalfStorage": torch.float16,
    "torch.DoubleStorage": torch.float64,
    "torch.LongStorage": torch.int64,
}


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: BinaryIO, storages: dict[str, Tensor]):
        super().__init__(stream, encoding="utf-8")
        self._storages = storages
        self._bytes_left = os.fstat(stream.fileno()).st_size

    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in GLOBALS:
            raise pickle.UnpicklingError(f"GLOBAL {module}.{name} is not allowed")
        return GLOBALS[f"{module}.{name}"]

    def persistent_load(self, reference: tuple) -> Tensor:
        _, dtype, key, _, length, _ = reference
        if key not in self._storages:
            self._bytes_left -= length * dtype.itemsize
            if self._bytes_left < 0:
                raise EOFError("the file is shorter than its tensors")
            self._storages[key] = torch.zeros(length, dtype=dtype)
        return self._storages[key]


def is_old_container(stream: BinaryIO) -> bool:
    start = stream.read(len(MAGIC))
    stream.seek(0)
    return start == MAGIC


def load_old_container(stream: BinaryIO) -> Any:
    """Load plain values and tensors; refuse all else."""
    for _ in range(N_PICKLES):
        check_pickle(stream, os.fstat(stream.fileno()).st_size)
    stream.seek(0)
    storages: dict[str, Tensor] = {}
    *_, content, keys = (_Unpickler(stream, storages).load() for _ in range(N_PICKLES))
    for key in keys:
        stream.seek(8, os.SEEK_CUR)
        storage = storages.pop(key)
        if stream.readinto(storage.numpy().data) != storage.nbytes:  # type: ignore[attr-defined]
            raise EOFError("the file is shorter than its tensors")
    if storages:
        raise EOFError("the file lacks some of its tensors")
    return content
