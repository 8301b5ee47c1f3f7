"""A batch's large fields, which samples are written into as they finish."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.nest import Path


class Columns:
    def __init__(self, rows: int) -> None:
        self.rows = rows
        self.arrays: dict[Path, NDArray[Any]] = {}
        # Set when an abandoned thread holds a row and might yet write to it.
        self.unsafe = False

    @property
    def bytes(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())

    def matching(self, path: Path, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any] | None:
        """A field's column, unless this sample differs from the one that shaped it."""
        column = self.arrays.get(path)
        is_usable = (
            not self.unsafe and column is not None and (column.shape[1:], column.dtype) == (shape, dtype)
        )
        return column if is_usable else None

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
