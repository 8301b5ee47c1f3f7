"""Walking the nests of dicts, tuples and lists that samples and batches are made of."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np

Path = tuple[Any, ...]


def rebuild(like: tuple[Any, ...] | list[Any], items: Iterable[Any]) -> Any:
    """A list, tuple or named tuple, as `like` is."""
    if isinstance(like, list):
        return list(items)
    return type(like)(*items) if hasattr(like, "_fields") else tuple(items)


def refill(like: Mapping[Any, Any], fields: dict[Any, Any]) -> Mapping[Any, Any]:
    """A mapping with new values, of the type of `like` where that can be copied."""
    if type(like) is dict or not isinstance(like, MutableMapping):
        return fields
    clone = copy.copy(like)
    clone.update(fields)
    return clone


def map_leaves(fn: Callable[[Path, Any], Any], nest: Any, path: Path = ()) -> Any:
    """Apply `fn(path, leaf)` throughout. A container in which nothing changed is returned itself."""
    if type(nest) is np.ndarray:
        return fn(path, nest)
    if type(nest) is not list and isinstance(nest, Mapping):
        fields = {key: map_leaves(fn, value, (*path, key)) for key, value in nest.items()}
        return nest if all(fields[key] is value for key, value in nest.items()) else refill(nest, fields)
    if isinstance(nest, (tuple, list)):
        if is_flat(nest):
            return nest
        items = [map_leaves(fn, value, (*path, i)) for i, value in enumerate(nest)]
        return nest if all(new is old for new, old in zip(items, nest, strict=True)) else rebuild(nest, items)
    return fn(path, nest)


def leaves(nest: Any) -> Iterator[Any]:
    """Every leaf, except those of lists that hold only plain values."""
    if not isinstance(nest, (Mapping, tuple, list)):
        yield nest
    elif isinstance(nest, Mapping) or not is_flat(nest):
        for value in nest.values() if isinstance(nest, Mapping) else nest:
            yield from leaves(value)


PLAIN_TYPES = frozenset({int, float, bool, str, bytes, complex, type(None)})


def is_flat(items: Iterable[Any]) -> bool:
    """Whether these are all plain Python values, which need no walking."""
    return PLAIN_TYPES.issuperset(map(type, items))


def field_name(path: Path) -> str:
    if not path:
        return "the samples"
    return f"field {path[0]!r}" + "".join(f"[{key!r}]" for key in path[1:])
