"""Walking the nests of dicts, tuples and lists that samples and batches are made of."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

Path = tuple[Any, ...]


def rebuild(like: tuple[Any, ...] | list[Any], items: Iterable[Any]) -> Any:
    """A list, tuple or named tuple, as `like` is."""
    if isinstance(like, list):
        return list(items)
    return type(like)(*items) if hasattr(like, "_fields") else tuple(items)


def map_leaves(fn: Callable[[Path, Any], Any], nest: Any, path: Path = ()) -> Any:
    """Apply `fn(path, leaf)` throughout. A container in which nothing changed is returned itself."""
    if isinstance(nest, Mapping):
        fields = {key: map_leaves(fn, value, (*path, key)) for key, value in nest.items()}
        return nest if all(fields[key] is value for key, value in nest.items()) else fields
    if isinstance(nest, (tuple, list)):
        if is_flat(nest):
            return nest
        items = [map_leaves(fn, value, (*path, i)) for i, value in enumerate(nest)]
        return nest if all(new is old for new, old in zip(items, nest, strict=True)) else rebuild(nest, items)
    return fn(path, nest)


PLAIN_TYPES = frozenset({int, float, bool, str, bytes, complex, type(None)})


def is_flat(items: Iterable[Any]) -> bool:
    """Whether these are all plain Python values, which need no walking."""
    return PLAIN_TYPES.issuperset(map(type, items))


def field_name(path: Path) -> str:
    if not path:
        return "the samples"
    return f"field {path[0]!r}" + "".join(f"[{key!r}]" for key in path[1:])
