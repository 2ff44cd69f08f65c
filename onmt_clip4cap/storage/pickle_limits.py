"""Finding out what a pickle would take before loading it: a few bytes can ask for any amount.

A limit on memory itself would bind every thread of the process.
"""

import math
import pickle
import pickletools
import re
from collections.abc import Sized
from typing import IO, Any

SPARE_ITEMS = 2**20
ITEMS_PER_FILE_BYTE = 4
# What torch's safe loader may call, and takes as much memory as a number tells it to.
_ALLOCATORS = re.compile(r"bytearray|\w*Tensor|\w*Storage|_rebuild_qtensor")


def check_pickle(stream: IO[bytes], file_bytes: int) -> None:
    """Read the next pickle, and raise ``MemoryError`` if it asks for more than its file needs."""
    start, limit = stream.tell(), SPARE_ITEMS + ITEMS_PER_FILE_BYTE * file_bytes
    for opcode, index, _ in pickletools.genops(stream):
        if opcode.name.endswith("PUT") and index > limit:  # type: ignore[operator]
            raise MemoryError  # Python would make a table that long
    stream.seek(start)
    _Rehearsal(stream, limit).load()


class _StandIn:
    """What a call would have made, of which only the number of items is kept."""

    n_items = 0

    def __len__(self) -> int:
        return self.n_items

    def __setitem__(self, key: object, value: object) -> None:
        self.n_items += 1

    def extend(self, items: Sized) -> None:
        self.n_items += len(items)


class _Rehearsal(pickle.Unpickler):
    """Calls nothing that the pickle names, and counts the items that those calls could copy."""

    def __init__(self, stream: IO[bytes], limit: int) -> None:
        super().__init__(stream, encoding="latin1")
        self._items_left = limit

    def persistent_load(self, reference: tuple) -> range:
        return range(reference[4])  # as long as the tensor's storage

    def find_class(self, module: str, name: str) -> type:
        def call(kind: type, *arguments: Any) -> _StandIn:
            if name == "_rebuild_from_type_v2":  # torch's way to call its first argument
                return arguments[0](*arguments[2])
            if _ALLOCATORS.fullmatch(name) or (name == "encode" and arguments[1] != "latin1"):
                raise MemoryError
            made: _StandIn = object.__new__(kind)
            is_view = name.startswith("_rebuild_tensor")
            made.n_items = math.prod(map(int, arguments[2])) if is_view else self._copy(arguments)
            return made

        def fill(_: _StandIn, state: object) -> None:
            self._copy(state if isinstance(state, tuple) else (state,))

        return type(name, (_StandIn,), {"__new__": call, "__setstate__": fill})

    def _copy(self, parts: tuple) -> int:
        n_items = sum(len(part) if isinstance(part, Sized) else 1 for part in parts)
        self._items_left -= n_items
        if self._items_left < 0:
            raise MemoryError
        return n_items
