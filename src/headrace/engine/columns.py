"""A batch's large fields, which samples are written into as they finish."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.nest import Path
from headrace.engine.budget import Account
from headrace.engine.buffers import SMALLEST_POOLED, Lease, block_size


def array_cost(shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    size = math.prod(shape) * dtype.itemsize
    return size if size < SMALLEST_POOLED else block_size(size)


def allocate(account: Account, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """An array charged to `account`, which has room for it. The lock must be held."""
    size = array_cost(shape, dtype)
    if size < SMALLEST_POOLED and not account.pool.arena:
        account.use(size)
        return np.empty(shape, dtype)
    block = account.pool.take_idle(block_size(size))
    account.use(size)
    return np.asarray(Lease(account.pool, block or account.pool.new_block(block_size(size)), shape, dtype))


class Columns:
    def __init__(self, rows: int) -> None:
        self.rows = rows
        self.bytes = 0
        self.arrays: dict[Path, NDArray[Any]] = {}
        # Set when an abandoned thread holds a row and might yet write to it.
        self.unsafe = False

    def add(self, account: Account, path: Path, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.arrays[path] = allocate(account, (self.rows, *shape), dtype)
        self.bytes += array_cost((self.rows, *shape), dtype)

    def row(self, path: Path, slot: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any] | None:
        """Where a sample's field belongs, unless it differs from the one that shaped the column."""
        column = self.arrays.get(path)
        if self.unsafe or column is None or column.shape[1:] != shape or column.dtype != dtype:
            return None
        row: NDArray[Any] = column[slot]
        return row

    def stacked(self, values: Sequence[Any]) -> NDArray[Any] | None:
        """The finished field, if every value is a row of one column. Gaps of dropped samples are closed."""
        base = getattr(values[0], "base", None)
        column: NDArray[Any] | None = next((array for array in self.arrays.values() if array is base), None)
        if self.unsafe or column is None or any(getattr(value, "base", None) is not base for value in values):
            return None
        if len(values) == self.rows:
            return column
        for target, value in enumerate(values):
            column[target] = value  # NumPy skips a row that is in its place already
        return column[: len(values)]

    def clear(self) -> None:
        self.arrays, self.bytes = {}, 0
