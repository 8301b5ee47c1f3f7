"""Micro-batches' results as one."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from headrace.core.errors import printable
from headrace.core.nest import PLAIN_TYPES, Path, field_name
from headrace.device.parts import leaves_of, parts_of, with_parts


def detached(outputs: dict[Any, Any]) -> dict[Any, Any]:
    """Without their graphs. Objects that no split could join, such as an attention cache, are left out."""
    return {
        key: _detached(output)
        for key, output in outputs.items()
        if all(type(leaf) in PLAIN_TYPES or hasattr(leaf, "shape") for leaf in leaves_of(output))
    }


def _detached(nest: Any) -> Any:
    if (parts := parts_of(nest)) is None:
        return nest.detach() if hasattr(nest, "detach") else nest
    return _like(nest, {key: _detached(part) for key, part in parts.items()})


def _like(nest: Any, parts: dict[Any, Any]) -> Any:
    """A Hugging Face output is a dict that refuses `update`."""
    return type(nest)(**parts) if hasattr(nest, "to_tuple") else with_parts(nest, parts)


def weighted_mean(values: Iterable[Any], weights: Iterable[float]) -> Any:
    """A value of weight 0 is a mean over nothing, and may not be a number."""
    pairs = list(zip(values, weights, strict=True))
    counted = [(value, weight) for value, weight in pairs if weight] or pairs[:1]
    if len(counted) == 1:
        return counted[0][0]
    total = sum(weight for _, weight in counted)
    return sum(value * (weight / total) for value, weight in counted)


class _PartlyJoined(Mapping[Any, Any]):
    """An output that cannot be joined is an error when it is read, so one that nobody reads stops nothing."""

    def __init__(self, joined: dict[Any, Any], refusals: dict[Any, str]) -> None:
        self._joined, self._refusals = joined, refusals

    def __getitem__(self, key: Any) -> Any:
        if key in self._refusals:
            raise ValueError(self._refusals[key])
        return self._joined[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._joined | self._refusals)

    def __len__(self) -> int:
        return len(self._joined) + len(self._refusals)


@dataclass
class Joiner:
    """Joins arrays of a row a sample, and lists end to end. Single values need the loss's `weights`."""

    lengths: list[int]
    concatenate: Callable[[list[Any]], Any]
    weights: Sequence[float] | None = None
    # Arrays that have been seen without a row for each sample. A later split may match theirs by chance.
    unsampled: set[Path] = field(default_factory=set)

    def join_outputs(self, outputs: Sequence[dict[Any, Any]]) -> Mapping[Any, Any]:
        joined, refusals = {}, {}
        for key in dict.fromkeys(key for each in outputs for key in each):
            try:
                if not all(key in each for each in outputs):
                    raise ValueError(f"{_name((key,))} is in only some micro-batches, so it cannot be joined")
                joined[key] = self.join([each[key] for each in outputs], (key,))
            except ValueError as error:
                refusals[key] = str(error)
        return _PartlyJoined(joined, refusals) if refusals else joined

    def join(self, results: list[Any], path: Path = ()) -> Any:
        first, where = results[0], _name(path)
        if isinstance(first, list) and not _are_groups(results, self.lengths):
            return [item for result in results for item in result]
        if (parts := parts_of(first)) is not None:
            others = [parts_of(result) or {} for result in results]
            if any(other.keys() != parts.keys() for other in others):
                raise ValueError(f"{where} has other entries in some micro-batches, so they cannot be joined")
            return _like(first, {key: self.join([o[key] for o in others], (*path, key)) for key in parts})
        if not len(getattr(first, "shape", ())):
            return None if first is None else self._single(results, where)
        return self._arrays(results, path)

    def _arrays(self, arrays: list[Any], path: Path) -> Any:
        shapes, where = [tuple(array.shape) for array in arrays], _name(path)
        if [shape[:1] for shape in shapes] != [(length,) for length in self.lengths]:
            self.unsampled.add(path)
        if len(arrays) == 1:
            return arrays[0]
        if path in self.unsampled:
            if all(math.prod(shape) == 1 for shape in shapes):
                return self._single(arrays, where)
            raise ValueError(
                f"{where} does not have a row for each sample: it has the shape {shapes[0]} in a micro-batch "
                f"of {self.lengths[0]}. So micro-batches cannot be joined: return what it is made from, with "
                "a row for each sample, or a list of rows to be put end to end."
            )
        if len(rows := {shape[1:] for shape in shapes}) > 1:
            raise ValueError(
                f"{where} has rows of the shapes {sorted(rows)}, so micro-batches cannot be joined: "
                "return a list with an item for each sample"
            )
        return np.concatenate(arrays) if isinstance(arrays[0], np.ndarray) else self.concatenate(arrays)

    def _single(self, values: list[Any], where: str) -> Any:
        first = values[0]
        if self.weights is None:
            raise ValueError(
                f"{where} is a single value, so micro-batches cannot be joined: give one a sample"
            )
        if len(values) == 1 or not (isinstance(first, Real) or hasattr(first, "dtype")):
            return first
        if all(_is_of("bool", value) for value in values):
            if len(set(map(bool, values))) > 1:  # `any` and `all` would now differ
                raise ValueError(
                    f"{where} is true in some micro-batches and false in others, so they cannot be joined: "
                    "return a count, or one for each sample"
                )
            return first
        if all(_is_of("int", value) for value in values):
            return sum(values)
        return weighted_mean(values, self.weights)


def _name(path: Path) -> str:
    return printable(field_name(path)) if path else "the result"


def _is_of(kind: str, value: Any) -> bool:
    return kind in str(getattr(value, "dtype", type(value).__name__)).lower()


def _are_groups(lists: list[list[Any]], lengths: list[int]) -> bool:
    """Whether these hold arrays of whole micro-batches, such as outputs at three scales, and not samples."""
    counts = [len(items) for items in lists]
    return (
        len(set(counts)) == 1
        and counts != lengths
        and all(
            tuple(getattr(item, "shape", ()))[:1] == (length,)
            for items, length in zip(lists, lengths, strict=True)
            for item in items
        )
    )
