"""Micro-batches' results as one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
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


@dataclass
class Joiner:
    """Joins arrays on their first axis, and lists end to end. Single values need the loss's `weights`."""

    lengths: list[int]
    concatenate: Callable[[list[Any]], Any]
    weights: Sequence[float] | None = None

    def join(self, results: list[Any], path: Path = ()) -> Any:
        first, where = results[0], printable(field_name(path)) if path else "the result"
        if isinstance(first, list) and not _are_groups(results, self.lengths):
            return [item for result in results for item in result]
        if (parts := parts_of(first)) is not None:
            others = [parts_of(result) or {} for result in results]
            if any(other.keys() != parts.keys() for other in others):
                raise ValueError(f"{where} has other entries in some micro-batches, so they cannot be joined")
            return _like(first, {key: self.join([o[key] for o in others], (*path, key)) for key in parts})
        if not len(getattr(first, "shape", ())):
            return None if first is None else self._single(results, where)
        if len(results) == 1:
            return first
        if len(shapes := {tuple(result.shape[1:]) for result in results}) > 1:
            raise ValueError(
                f"{where} has rows of the shapes {sorted(shapes)}, so micro-batches cannot be joined: "
                "return a list with an item for each sample"
            )
        return np.concatenate(results) if isinstance(first, np.ndarray) else self.concatenate(results)

    def _single(self, values: list[Any], where: str) -> Any:
        first = values[0]
        if self.weights is None:
            raise ValueError(
                f"{where} is a single value, so micro-batches cannot be joined: give one a sample"
            )
        if len(values) == 1 or not (isinstance(first, Real) or hasattr(first, "dtype")):
            return first
        if all(map(_is_count, values)):
            return sum(values)
        return weighted_mean(values, self.weights)


def _is_count(value: Any) -> bool:
    kind = str(getattr(value, "dtype", type(value).__name__)).lower()
    return "int" in kind or "bool" in kind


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
