"""Equally long columns as rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace.adapters.layout import is_a
from headrace.core.footprint import weigh
from headrace.core.protocols import Source
from headrace.core.tensors import is_tensor


def rows_of_frame(frame: Any) -> Any:
    if repeated := [name for name, count in Counter(frame.columns).items() if count > 1]:
        raise ValueError(
            f"the DataFrame has several columns named {repeated[0]!r}: rename or drop all but one"
        )
    return ColumnRecords({name: _by_position(column) for name, column in frame.items()}, len(frame))


def rows_of_columns(given: Mapping[str, Any]) -> Any:
    columns = {name: _by_position(column) for name, column in given.items()}
    (first, length), *others = ((name, _length_of(name, column)) for name, column in columns.items())
    for name, other in others:
        if other != length:
            raise ValueError(
                f"a mapping's columns must be equally long, but {first!r} has {length:,} rows "
                f"and {name!r} has {other:,}"
            )
    return (ColumnRecords if all(map(_is_in_memory, columns.values())) else ColumnRows)(columns, length)


class ColumnRows:
    """Some column runs code to give a value, so they are read as the user's data are."""

    def __init__(self, columns: dict[Any, Any], length: int) -> None:
        self._columns, self._length = columns, length

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Any:
        return {name: column[index] for name, column in self._columns.items()}


class ColumnRecords(ColumnRows, Source):
    def __getitem__(self, index: int) -> Any:
        return weigh(super().__getitem__(index), copy=True)[0]


def _by_position(column: Any) -> Any:
    """A Series goes by its labels. NumPy would turn whole numbers with gaps into floats, and copy text."""
    if not is_a(column, "pandas", "Series"):
        return column
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _length_of(name: str, column: Any) -> int:
    is_table = isinstance(column, Mapping) or is_a(column, "pandas", "DataFrame")
    if not is_table and not isinstance(column, (str, bytes)) and hasattr(column, "__getitem__"):
        try:
            return len(column)
        except TypeError:
            pass
    raise TypeError(
        f"Pipeline takes a mapping for columns, each an array or a list, but {name!r} is a "
        f"{type(column).__name__}. If its values are the samples, pass list(data.values())."
    )


def _is_in_memory(column: Any) -> bool:
    is_plain = type(column) in (list, tuple, range, np.ndarray, np.memmap)
    return is_plain or is_tensor(column) or is_a(column, "pandas.api.extensions", "ExtensionArray")
