"""The default way to turn samples into a batch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from headrace.core.footprint import is_tensor
from headrace.core.nest import Path, field_name, rebuild

_NUMBERS = (int, float, complex, np.number, np.bool_)
_PYTHON_DTYPES: dict[type, type] = {int: np.int64, float: np.float64, bool: np.bool_}


def as_numpy(value: Any) -> NDArray[Any]:
    if hasattr(value, "detach"):
        return np.asarray(value.detach().cpu().numpy())
    return np.asarray(value)


def kind_of(value: Any) -> str:
    if isinstance(value, (np.ndarray, *_NUMBERS)) or is_tensor(value):
        return "array"
    if isinstance(value, Mapping):
        return "dict"
    if isinstance(value, (list, tuple)):
        return "sequence"
    return "None" if value is None else "object"


class Collator:
    """Stacks arrays, numbers and lists of numbers; keeps dicts and tuples; lists everything else.

    `describe(i)` names sample i in errors. `stacked(path, values)` may return a field that is
    already in place.
    """

    def __init__(
        self,
        describe: Callable[[int], str] = "sample {}".format,
        stacked: Callable[[Path, Sequence[Any]], NDArray[Any] | None] | None = None,
    ) -> None:
        self._describe = describe
        self._stacked = stacked

    def __call__(self, values: Sequence[Any], path: Path = ()) -> Any:
        first = values[0]
        if len(set(map(type, values))) > 1:
            self._require_same(values, path, kind_of, lambda v: f"is {_type_name(v)}")
        elif dtype := _PYTHON_DTYPES.get(type(first)):
            try:
                return np.array(values, dtype)
            except OverflowError:
                return np.array(values)
        kind = kind_of(first)
        if kind == "array":
            return self._stack(values, path)
        if kind == "dict":
            self._require_same(values, path, lambda v: v.keys(), lambda v: f"has keys {list(v)}")
            return {key: self([value[key] for value in values], (*path, key)) for key in first}
        if kind == "sequence":
            if all(isinstance(value, list) and holds_numbers(value) for value in values):
                return self._stack(values, path)
            self._require_same(values, path, len, lambda v: f"has {len(v)} items")
            columns = zip(*values, strict=True)
            return rebuild(first, (self(column, (*path, i)) for i, column in enumerate(columns)))
        return list(values)

    def _stack(self, values: Sequence[Any], path: Path) -> NDArray[Any]:
        if self._stacked and (ready := self._stacked(path, values)) is not None:
            return ready
        arrays = [value if type(value) is np.ndarray else as_numpy(value) for value in values]
        shape = arrays[0].shape
        for i, array in enumerate(arrays):
            if array.shape != shape:
                facts = f"has shape {shape}", f"has {array.shape}"
                self._refuse(path, i, facts, "Give them one shape in a map, or pass collate= to .batch().")
        if arrays[0].dtype.hasobject:
            return np.stack(arrays)
        return np.array(arrays)  # several times faster than np.stack on small arrays

    def _require_same(
        self, values: Sequence[Any], path: Path, trait: Callable[[Any], Any], fact: Callable[[Any], str]
    ) -> None:
        expected = trait(values[0])
        for i, value in enumerate(values):
            if trait(value) != expected:
                facts = fact(values[0]), fact(value)
                self._refuse(path, i, facts, "Give every sample one structure, or pass collate= to .batch().")

    def _refuse(self, path: Path, other: int, facts: tuple[str, str], fix: str) -> NoReturn:
        raise ValueError(
            f"cannot stack {field_name(path)}: sample 0 {facts[0]}, sample {other} {facts[1]}\n"
            f"  sample 0 of the batch is {self._describe(0)}\n"
            f"  sample {other} of the batch is {self._describe(other)}\n"
            f"  {fix}"
        )


def holds_numbers(items: list[Any]) -> bool:
    """Whether a list is a rectangular array of numbers in all but type."""
    if items and all(isinstance(item, list) for item in items):
        return len(set(map(len, items))) == 1 and all(map(holds_numbers, items))
    return all(issubclass(kind, _NUMBERS) for kind in set(map(type, items)))


def _type_name(value: Any) -> str:
    return "None" if value is None else f"of type {type(value).__name__}"
