"""Paddle's default collation, taking fields that already lie in the batch as they are."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from paddle.io.dataloader import collate as original

from headrace.core.context import current
from headrace.core.nest import map_leaves
from headrace.core.tensors import is_numeric
from headrace.paddle.tensors import to_array


def default_collate(values: Sequence[Any]) -> Any:
    first = values[0]
    if is_numeric(first):
        stacked = current().stacked(values)
        return np.array(values) if stacked is None else stacked
    if type(first) is int:
        return np.array(values)
    if isinstance(first, (list, tuple)):
        return [default_collate(field) for field in zip(*values, strict=True)]
    if isinstance(first, Mapping):
        return {key: default_collate([value[key] for value in values]) for key in first}
    return _plain(original.default_collate_fn(values))


def flattened(collate: Callable[[Any], Any], in_worker: bool, samples: Any) -> Any:
    """The batch in plain lists and dicts, as Paddle's loader delivers it whatever `collate` returns."""
    batch = _plain(collate(samples))
    # Paddle copies too, so that the user's code may keep or reuse its arrays. From a worker they are sent.
    return (
        batch if in_worker else map_leaves(lambda _, leaf: leaf.copy() if is_numeric(leaf) else leaf, batch)
    )


def _plain(value: Any) -> Any:
    if isinstance(value, (np.ndarray, str, bytes)):
        return value
    if isinstance(value, Mapping):
        return {key: _plain(field) for key, field in value.items()}
    if isinstance(value, Sequence):
        return [_plain(item) for item in value]
    array = to_array(value)
    return value if array is None else array
