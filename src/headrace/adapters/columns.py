"""Equally long columns as rows."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace.adapters.layout import is_a
from headrace.core.footprint import weigh
from headrace.core.protocols import Source
from headrace.core.tensors import is_tensor


def is_frame(data: Any) -> bool:
    return (
        is_a(data, "pandas", "DataFrame")
        or is_a(data, "polars", "DataFrame")
        or is_a(data, "pyarrow", "Table")
    )


def rows_of_frame(frame: Any) -> Any:
    names = list(frame.column_names if is_a(frame, "pyarrow", "Table") else frame.columns)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"the table has several columns named {repeated[0]!r}: rename or drop all but one")
    return ColumnRecords({name: _by_position(frame[name]) for name in names}, len(frame))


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


class _PlainValues:
    """A column of Arrow's or of Polars', whose own `[i]` may give an object that does not batch."""

    def __init__(self, column: Any, to_list: str) -> None:
        self._column, self._to_list = column, to_list

    def __len__(self) -> int:
        return len(self._column)

    def __getitem__(self, index: int) -> Any:
        return getattr(self._column.slice(index, 1), self._to_list)()[0]


def _by_position(column: Any) -> Any:
    if is_a(column, "pandas", "Series"):  # NumPy would make floats of whole numbers with gaps, and copy text
        return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array
    if is_a(column, "pyarrow", "Array") or is_a(column, "pyarrow", "ChunkedArray"):
        return _PlainValues(column, "to_pylist")
    return _PlainValues(column, "to_list") if is_a(column, "polars", "Series") else column


def _length_of(name: str, column: Any) -> int:
    if hasattr(column, "__getitem__") and not (isinstance(column, (str, bytes, Mapping)) or is_frame(column)):
        with contextlib.suppress(TypeError):  # an array without axes
            return len(column)
    raise TypeError(
        f"Pipeline takes a mapping for columns, each an array or a list, but {name!r} is a "
        f"{type(column).__name__}. If its values are the samples, pass list(data.values())."
    )


def _is_in_memory(column: Any) -> bool:
    is_plain = type(column) in (list, tuple, range, np.ndarray, np.memmap, _PlainValues)
    return is_plain or is_tensor(column) or is_a(column, "pandas.api.extensions", "ExtensionArray")
