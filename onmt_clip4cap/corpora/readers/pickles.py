"""Pickled annotations, loaded without running any code that the file names."""

import collections
import io
import pickle
from typing import Any

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.storage import PathLike
from onmt_clip4cap.storage.pickle_limits import check_pickle
from onmt_clip4cap.storage.text import read_bytes

PICKLE_SUFFIXES = (".pkl", ".pickle")
MAX_UNFOLDING = 20  # items, or 16 characters, for a byte of the file

_CONTAINERS = {
    ("collections", "OrderedDict"): collections.OrderedDict,
    ("collections", "defaultdict"): collections.defaultdict,
    ("builtins", "list"): list,
    ("__builtin__", "list"): list,
}


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if (module, name) not in _CONTAINERS:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return _CONTAINERS[module, name]


def read_pickle(path: PathLike) -> Any:
    """Load a pickle of dicts, lists, strings and numbers, from Python 2 or 3."""
    content = read_bytes(path)
    # MSVD's Python 2 strings are UTF-8; reading them as Latin-1 garbles every accent.
    unpickler = _DataUnpickler(io.BytesIO(content), encoding="utf-8", errors="replace")
    try:
        check_pickle(io.BytesIO(content), len(content))
        data = unpickler.load()
    except MemoryError as error:
        raise InputError(f"{path} asks for more memory than it may have") from error
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise InputError(
            f"{path} is not a pickle of plain lists, dicts and text: {error or type(error)}"
        ) from error
    _check_unfolded_size(data, MAX_UNFOLDING * len(content), path)
    return data


def _check_unfolded_size(data: object, limit: int, path: PathLike) -> None:
    """Refuse a pickle that repeats its own parts without end, at two bytes a repeat."""
    size, waiting = 0, [data]
    while waiting:
        item = waiting.pop()
        if isinstance(item, str):
            size += len(item) // 16
        elif isinstance(item, dict | list | tuple | set | frozenset):
            size += len(item)
            waiting += item.values() if isinstance(item, dict) else item
        if size > limit:
            raise InputError(f"{path} unfolds to far more than it holds")
