"""Walking a batch or a result. Unlike `core.nest`, this enters dataclasses and copies every container."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from headrace.core.nest import rebuild, refill


def parts_of(nest: Any) -> Mapping[Any, Any] | None:
    """None for a leaf."""
    if isinstance(nest, Mapping):
        return nest
    if isinstance(nest, (tuple, list)):
        return dict(enumerate(nest))
    if dataclasses.is_dataclass(nest) and not isinstance(nest, type) and not hasattr(nest, "__getitem__"):
        return {field.name: getattr(nest, field.name) for field in dataclasses.fields(nest)}
    return None


def with_parts(nest: Any, parts: dict[Any, Any]) -> Any:
    if isinstance(nest, Mapping):
        return refill(nest, parts)
    if isinstance(nest, (tuple, list)):
        return rebuild(nest, parts.values())
    clone = copy.copy(nest)
    for name, part in parts.items():
        object.__setattr__(clone, name, part)  # it may be frozen
    return clone


def map_parts(nest: Any, fn: Callable[[Any], Any]) -> Any:
    if (parts := parts_of(nest)) is None:
        return fn(nest)
    return with_parts(nest, {key: map_parts(part, fn) for key, part in parts.items()})


def leaves_of(nest: Any) -> list[Any]:
    parts = parts_of(nest)
    return [nest] if parts is None else [leaf for part in parts.values() for leaf in leaves_of(part)]
