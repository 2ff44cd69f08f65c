"""Pickled annotations, loaded without running any code that the file names."""

import collections
import io
import pickle
from typing import Any

from onmt_clip4cap.errors import InputError
from onmt_clip4cap.files import PathLike, read_bytes

PICKLE_SUFFIXES = (".pkl", ".pickle")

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
    # MSVD's Python 2 strings are UTF-8; reading them as Latin-1 garbles every accent.
    unpickler = _DataUnpickler(io.BytesIO(read_bytes(path)), encoding="utf-8", errors="replace")
    try:
        return unpickler.load()
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise InputError(
            f"{path} is not a pickle of plain lists, dicts and text: {error or type(error)}"
        ) from error
