"""Reading ``-config`` files as they were typed."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import yaml

from onmt_clip4cap.plugin.patching import around
from onmt_clip4cap.storage.text import read_text


class _AsWritten(yaml.SafeLoader):
    """Leaves each value's type to its option: to YAML, ``010`` is 8 and ``1.10`` is 1.1."""


for _kind in ("int", "float", "bool", "timestamp"):
    _AsWritten.add_constructor(f"tag:yaml.org,2002:{_kind}", _AsWritten.construct_scalar)


def _open_config(path: str, mode: str = "r") -> IO[str]:
    if mode != "r":  # -save_config
        return Path(path).open(mode, encoding="utf-8")
    stream = io.StringIO(yaml.safe_dump(yaml.load(read_text(path), _AsWritten), sort_keys=False))
    stream.name = path
    return stream


def apply() -> None:
    from onmt.utils.parse import ArgumentParser

    @around(ArgumentParser, "__init__")
    def _(stock: Callable, *args: Any, **kwargs: Any) -> None:
        stock(*args, **{"config_file_open_func": _open_config} | kwargs)
