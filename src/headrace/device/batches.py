"""Finding the samples in a batch, to take some of them or to make a batch of another size."""

from __future__ import annotations

import copy
import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from headrace.core.errors import printable
from headrace.core.nest import PLAIN_TYPES, Path, field_name, is_flat, rebuild, refill


class Samples:
    """A batch whose arrays have a row for each sample, and whose inner lists have an item for each."""

    def __init__(self, batch: Any) -> None:
        """Raises ValueError if the fields disagree on the number of samples."""
        self.batch = batch
        fields = list(_fields(batch))
        arrays = [(path, field) for path, field in fields if not isinstance(field, (list, tuple))]
        if not fields:
            raise ValueError("the batch holds no array with a first axis, and no list of samples")
        first, self.count = next((path, len(field)) for path, field in arrays or fields)
        self._paths: set[Path] = set()
        for path, field in fields:
            # A list that could be either is taken for samples. If it is not, the model fails loudly.
            if len(field) == self.count:
                self._paths.add(path)
            elif arrays and isinstance(field, list) and (inner := self._as_group(field, path)):
                self._paths.update(inner)
            elif not (isinstance(field, (list, tuple)) and is_flat(field)):  # that is a setting, like a size
                raise ValueError(
                    f"{printable(field_name(path))} has {len(field)} rows, but "
                    f"{printable(field_name(first))} has {self.count}. Give every field a row for each "
                    "sample (pad it, or make it a list), and keep what samples share out of the batch"
                )
        if not self.count:
            raise ValueError("the batch is empty")

    def _as_group(self, items: list[Any], path: Path) -> list[Path]:
        """The fields in a list of whole-batch arrays, such as targets at three scales."""
        inner = [found for i, item in enumerate(items) for found in _fields(item, (*path, i))]
        is_group = all(hasattr(field, "shape") and len(field) == self.count for _, field in inner)
        return [path for path, _ in inner] if is_group else []

    @property
    def largest_to_trace(self) -> float:
        """A trace resizes tensors for nothing, but really makes lists and NumPy arrays."""
        fields = [field for path, field in _fields(self.batch) if path in self._paths]
        others = [field for field in fields if not hasattr(field, "detach")]
        if not others:
            return math.inf
        # A model loops over a list of tensors, so each sample adds operations.
        is_looped_over = any(hasattr(leaf, "detach") for leaf in leaves_of(others))
        return max(self.count, 32 if is_looped_over else 1024)

    def take(self, start: int, stop: int) -> Any:
        """These samples, in new containers: a loss function may pop from a dict, and then be retried."""
        whole = stop - start == self.count

        def part(field: Any) -> Any:
            return map_parts(field if whole else field[start:stop], lambda leaf: leaf)

        return self._map(self.batch, part, lambda leaf: leaf)

    def resized(self, size: int, convert: Callable[[Any, int | None], Any]) -> Any:
        """Samples repeat to fill `size`. `convert` gets each leaf, and its new number of rows or None."""

        def unchanged(leaf: Any) -> Any:
            return convert(leaf, None)

        def resize(field: Any) -> Any:
            if isinstance(field, (list, tuple)):
                return rebuild(field, (map_parts(field[i % self.count], unchanged) for i in range(size)))
            return convert(field, size)

        return self._map(self.batch, resize, unchanged)

    def _map(
        self, nest: Any, field: Callable[[Any], Any], other: Callable[[Any], Any], path: Path = ()
    ) -> Any:
        if path in self._paths:
            return field(nest)
        if (parts := _parts(nest)) is None:
            return other(nest)
        return _like(nest, {key: self._map(part, field, other, (*path, key)) for key, part in parts.items()})


def repeat_rows(leaf: Any, rows: int | None) -> Any:
    """For `Samples.resized`, on what is not a tensor."""
    if rows is None or rows == len(leaf):
        return leaf
    if isinstance(leaf, np.ndarray):
        return np.resize(leaf, (rows, *leaf.shape[1:]))
    if rows > len(leaf):
        raise ValueError(f"cannot make {rows} samples from a {type(leaf).__name__} of {len(leaf)}: give more")
    return leaf[:rows]


def map_parts(nest: Any, fn: Callable[[Any], Any]) -> Any:
    """Apply `fn` to every leaf. Unlike `map_leaves`, it enters dataclasses and copies all containers."""
    parts = _parts(nest)
    return fn(nest) if parts is None else _like(nest, {key: map_parts(p, fn) for key, p in parts.items()})


def leaves_of(nest: Any) -> list[Any]:
    parts = _parts(nest)
    return [nest] if parts is None else [leaf for part in parts.values() for leaf in leaves_of(part)]


def join(
    results: list[Any], lengths: list[int], concatenate: Callable[[list[Any]], Any], path: Path = ()
) -> Any:
    """Micro-batches' results as one: arrays on their first axis, and lists end to end."""
    first = results[0]
    if isinstance(first, list) and not _are_groups(results, lengths):
        return [item for result in results for item in result]
    if (parts := _parts(first)) is not None:
        others = [_parts(result) or {} for result in results]
        joined = {key: join([o[key] for o in others], lengths, concatenate, (*path, key)) for key in parts}
        return _like(first, joined)
    if first is None:
        return None
    if not len(getattr(first, "shape", ())):
        where = printable(field_name(path)) if path else "the result"
        raise ValueError(f"{where} is a single value, so micro-batches cannot be joined: give one a sample")
    if len(results) == 1:
        return first
    return np.concatenate(results) if isinstance(first, np.ndarray) else concatenate(results)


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


def _fields(nest: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """What may hold samples. The outermost list is a tuple of fields, as DataLoaders give it."""
    if isinstance(nest, (list, tuple)) and (is_flat(nest) or (isinstance(nest, list) and path)):
        if nest:
            yield path, nest
    elif (parts := _parts(nest)) is not None:
        for key, part in parts.items():
            yield from _fields(part, (*path, key))
    elif hasattr(nest, "shape"):
        if len(nest.shape):
            yield path, nest
    elif type(nest) not in PLAIN_TYPES and hasattr(nest, "__len__") and hasattr(nest, "__getitem__"):
        yield path, nest


def _parts(nest: Any) -> Mapping[Any, Any] | None:
    if isinstance(nest, Mapping):
        return nest
    if isinstance(nest, (tuple, list)):
        return dict(enumerate(nest))
    if dataclasses.is_dataclass(nest) and not isinstance(nest, type) and not hasattr(nest, "__getitem__"):
        return {field.name: getattr(nest, field.name) for field in dataclasses.fields(nest)}
    return None


def _like(nest: Any, parts: dict[Any, Any]) -> Any:
    if isinstance(nest, Mapping):
        return refill(nest, parts)
    if isinstance(nest, (tuple, list)):
        return rebuild(nest, parts.values())
    clone = copy.copy(nest)
    for name, part in parts.items():
        object.__setattr__(clone, name, part)  # it may be frozen
    return clone
