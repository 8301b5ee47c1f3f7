"""A batch's large fields, which samples are written into as they finish."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.nest import Path
from headrace.engine.budget import Account
from headrace.engine.buffers import SMALLEST_POOLED, Block, Lease, block_size


def array_cost(shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    size = math.prod(shape) * dtype.itemsize
    return size if size < SMALLEST_POOLED else block_size(size)


def allocate(account: Account, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """An array charged to `account`, which has room for it. The lock must be held."""
    size = array_cost(shape, dtype)
    if size < SMALLEST_POOLED:
        account.use(size)
        return np.empty(shape, dtype)
    block = account.pool.take_idle(size)
    account.use(size)
    return np.asarray(Lease(account.pool, block or Block(size), shape, dtype))


class Columns:
    def __init__(self, rows: int) -> None:
        self.rows = rows
        self.bytes = 0
        self.arrays: dict[Path, NDArray[Any]] = {}
        # Set when an abandoned thread holds a row and might yet write to it.
        self.unsafe = False
        self._given: dict[tuple[Path, int], NDArray[Any]] = {}

    def add(self, account: Account, path: Path, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.arrays[path] = allocate(account, (self.rows, *shape), dtype)
        self.bytes += array_cost((self.rows, *shape), dtype)

    def row(self, path: Path, slot: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any] | None:
        """Where a sample's field belongs, unless it differs from the one that shaped the column."""
        column = self.arrays.get(path)
        if self.unsafe or column is None or column.shape[1:] != shape or column.dtype != dtype:
            return None
        row: NDArray[Any] = column[slot]
        self._given[path, slot] = row
        return row

    def stacked(self, path: Path, slots: Sequence[int], values: Sequence[Any]) -> NDArray[Any] | None:
        """The finished field, if every value is in its row. Gaps left by dropped samples are closed."""
        if self.unsafe or path not in self.arrays:
            return None
        if any(self._given.get((path, slot)) is not value for slot, value in zip(slots, values, strict=True)):
            return None
        column = self.arrays[path]
        for target, slot in enumerate(slots):
            if target != slot:
                column[target] = column[slot]
        return column if len(slots) == self.rows else column[: len(slots)]

    def clear(self) -> None:
        self.arrays, self._given, self.bytes = {}, {}, 0
