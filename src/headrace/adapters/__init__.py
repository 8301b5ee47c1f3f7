"""Other libraries' data objects as records. Those libraries are looked up, and never imported first."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

from headrace.adapters.columns import is_frame, rows_of_columns, rows_of_frame
from headrace.adapters.dataset import rows_of_dataset
from headrace.adapters.iterable_dataset import Passes
from headrace.adapters.layout import is_a

T = TypeVar("T")


def for_pipeline(data: Any) -> Any:
    """What to read with `len` and `[i]`: the data themselves, unless they are a table."""
    _refuse_splits(data)
    if is_a(data, "datasets.iterable_dataset", "IterableDataset"):
        raise TypeError("an IterableDataset has no random access: pass it to hr.Stream")
    if is_a(data, "datasets.arrow_dataset", "Dataset"):
        return rows_of_dataset(data)
    if is_frame(data):
        return rows_of_frame(data)
    if isinstance(data, Mapping) and data and all(isinstance(name, str) for name in data):
        return rows_of_columns(data)
    return data


def for_stream(origin: T, sharded: bool | None) -> tuple[T | Passes, bool | None]:
    """The function that starts a pass, and whether it yields only its rank's part."""
    _refuse_splits(origin)
    if is_a(origin, "datasets.arrow_dataset", "Dataset"):
        raise TypeError("a Dataset has random access: pass it to hr.Pipeline")
    if is_a(origin, "datasets.iterable_dataset", "IterableDataset"):
        return (passes := Passes(origin, sharded)), sharded or passes.is_sharded
    return origin, sharded


def _refuse_splits(data: Any) -> None:
    if any(is_a(data, "datasets.dataset_dict", name) for name in ("DatasetDict", "IterableDatasetDict")):
        names = list(map(str, data))
        raise TypeError(f"this holds the splits {names}: pass one, such as data[{next(iter(names), '')!r}]")
