"""Sequences of unequal length, stored without padding."""

from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad


class Packing:
    """Where the items of several sequences, laid end to end, sit in a padded grid.

    The model keeps frames and tokens packed as ``(n_items, width)``, so that its matrix
    products spend nothing on padding. Only attention needs the grid.

    Args:
        lengths: ``(n_sequences,)``, on any device.
        n_columns: by default, the greatest length.
        shares_rows: put as many sequences in a row as fit, instead of one.
        rounds: add spare items, which sit in no cell, and spare cells, so that batches have few
            distinct shapes. A CPU compiles and keeps a 16-bit product for each: 1 ms and 1 MB.
    """

    def __init__(
        self,
        lengths: Tensor,
        device: torch.device,
        n_columns: int | None = None,
        shares_rows: bool = False,
        rounds: bool = False,
    ):
        self._lengths, self._device = lengths.cpu().numpy(), device
        self.n_columns = n_columns or _round_up(int(self._lengths.max()), 8 if rounds else 1)
        self._first_cells = np.arange(len(lengths)) * self.n_columns
        if shares_rows:
            self._first_cells = _fill_rows(self._lengths, self.n_columns)
        self.n_rows = int(self._first_cells[-1]) // self.n_columns + 1
        if shares_rows and rounds:
            self.n_rows = _round_up(self.n_rows, 4)
        first_items = self._lengths.cumsum() - self._lengths
        self._positions = np.arange(self._lengths.sum()) - first_items.repeat(self._lengths)
        self._cells = self._first_cells.repeat(self._lengths) + self._positions
        self.n_items = _round_up(len(self._cells), 32 if rounds else 1)
        self._is_full = len(self._cells) == self.n_items == self.n_rows * self.n_columns
        self._moves: dict[int, tuple[Tensor, Tensor]] = {}

    @cached_property
    def positions(self) -> Tensor:
        """Each item's place in its own sequence, ``(n_items,)``."""
        return self.with_spares(self._tensor(self._positions))

    @cached_property
    def is_padding(self) -> Tensor:
        """``(n_rows, n_columns)``."""
        return self._grid(np.zeros(len(self._cells), bool), padding=True)

    @cached_property
    def first_columns(self) -> Tensor:
        """``(n_rows, n_columns)``: the column where each cell's sequence starts."""
        return self._grid((self._cells - self._positions) % self.n_columns, padding=0)

    def with_spares(self, items: Tensor) -> Tensor:
        """Append zeros for the spare items."""
        if len(items) == self.n_items:
            return items
        return torch.cat([items, items.new_zeros(self.n_items - len(items), *items.shape[1:])])

    def pack(self, grid: Tensor) -> Tensor:
        """Turn ``(n_rows, n_columns, width)`` into ``(n_items, width)``."""
        return self.merge_heads(grid[:, None])

    def unpack(self, items: Tensor) -> Tensor:
        """Turn ``(n_items, width)`` into ``(n_rows, n_columns, width)``, padded with zeros."""
        return self.split_heads(items, 1)[:, 0]

    def split_heads(self, items: Tensor, n_heads: int) -> Tensor:
        """Turn ``(n_items, width)`` into ``(n_rows, n_heads, n_columns, head_width)``."""
        if self._is_full:
            grid = items.view(self.n_rows, self.n_columns, n_heads, -1)
            return grid.transpose(1, 2).contiguous()
        into_grid, out_of_grid = self._move(n_heads)
        grid = _Move.apply(items.reshape(len(out_of_grid), -1), into_grid, out_of_grid)
        return grid.view(self.n_rows, n_heads, self.n_columns, -1)

    def merge_heads(self, grid: Tensor) -> Tensor:
        """Undo :meth:`split_heads`."""
        if self._is_full:
            return grid.transpose(1, 2).reshape(self.n_items, -1)
        into_grid, out_of_grid = self._move(grid.shape[1])
        return _Move.apply(grid.flatten(0, 2), out_of_grid, into_grid).view(self.n_items, -1)

    def _move(self, n_heads: int) -> tuple[Tensor, Tensor]:
        """For each head of each cell its place among the items' heads, and the reverse."""
        if n_heads not in self._moves:
            arange = partial(torch.arange, device=self._device)
            n_places, n_parts = self.n_rows * n_heads * self.n_columns, self.n_items * n_heads
            cells = self._tensor(self._cells)[:, None]
            heads = cells // self.n_columns * n_heads + arange(n_heads)
            places = (heads * self.n_columns + cells % self.n_columns).flatten()
            into_grid = places.new_full((n_places,), n_parts).scatter_(
                0, places, arange(len(places))
            )
            self._moves[n_heads] = (
                into_grid,
                pad(places, (0, n_parts - len(places)), value=n_places),
            )
        return self._moves[n_heads]

    def _grid(self, values: np.ndarray, padding: int) -> Tensor:
        grid = np.full(self.n_rows * self.n_columns, padding, values.dtype)
        grid[self._cells] = values
        return self._tensor(grid.reshape(self.n_rows, self.n_columns))

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self._device, non_blocking=True)


def _round_up(size: int, multiple: int) -> int:
    return size + -size % multiple


def _fill_rows(lengths: np.ndarray, n_columns: int) -> np.ndarray:
    """Return each sequence's first cell, starting a new row whenever one does not fit."""
    first_cells, cell = [], 0
    for length in lengths.tolist():
        room = n_columns - cell % n_columns
        first_cells.append(cell if length <= room else cell + room)
        cell = first_cells[-1] + length
    return np.array(first_cells)


class _Move(torch.autograd.Function):
    """Gather rows, none twice, so that the gradient is a gather too and not a slow scatter."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, index: Tensor, inverse: Tensor) -> Tensor:
        ctx.inverse = inverse
        return _gather(rows, index)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _gather(gradient, ctx.inverse), None, None


def _gather(rows: Tensor, index: Tensor) -> Tensor:
    """An index one past the end gives zeros."""
    return torch.cat([rows, rows.new_zeros(1, rows.shape[1])]).index_select(0, index)
