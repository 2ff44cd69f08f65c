"""Sequences of unequal length, stored without padding."""

import torch
from torch import Tensor


class Packing:
    """Where the items of several sequences, laid end to end, sit in a padded grid.

    The model keeps frames and tokens packed as ``(n_items, width)``, so that its matrix
    products spend nothing on padding. Only attention needs the grid.
    """

    def __init__(self, lengths: Tensor, device: torch.device, n_columns: int | None = None):
        """Describe sequences of the given ``(n_rows,)`` lengths."""
        n_columns = n_columns or int(lengths.max())
        is_item = torch.arange(n_columns) < lengths.cpu()[:, None]
        self.n_rows, self.n_columns = len(lengths), n_columns
        self.is_item = is_item.to(device)  # (n_rows, n_columns)
        self._cells = is_item.flatten().nonzero()[:, 0].to(device)
        self._is_full = len(self._cells) == is_item.numel()

    @property
    def positions(self) -> Tensor:
        """Each item's place in its own sequence, ``(n_items,)``."""
        return self._cells % self.n_columns

    def pack(self, grid: Tensor) -> Tensor:
        """Turn ``(n_rows, n_columns, ...)`` into ``(n_items, ...)``."""
        items = grid.flatten(0, 1)
        return items if self._is_full else items.index_select(0, self._cells)

    def unpack(self, items: Tensor, padding: int = 0) -> Tensor:
        """Turn ``(n_items, ...)`` into ``(n_rows, n_columns, ...)``."""
        if not self._is_full:
            grid = items.new_full((self.n_rows * self.n_columns, *items.shape[1:]), padding)
            items = grid.index_copy_(0, self._cells, items)
        return items.unflatten(0, (self.n_rows, self.n_columns))
