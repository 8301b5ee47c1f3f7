"""torch's default collation, taking fields that already lie in the batch as they are."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils import collate as original

from headrace.core.context import current
from headrace.core.nest import map_leaves
from headrace.core.tensors import is_numeric
from headrace.torch.tensors import from_array

_dtype_of = attrgetter("dtype")


def default_collate(samples: Sequence[Any]) -> Any:
    table = original.default_collate_fn_map  # users add their own types to it
    if table.get(np.ndarray) is original.collate_numpy_array_fn:
        table = table | {np.ndarray: _arrays}
    if table.get(torch.Tensor) is original.collate_tensor_fn:
        table = table | {torch.Tensor: _tensors}
    if table.get(int) is original.collate_int_fn:
        table = table | {int: _integers}
    if type(samples[0]) is tuple and set(map(len, samples)) == {len(samples[0])}:
        return [original.collate(field, collate_fn_map=table) for field in zip(*samples, strict=True)]
    return original.collate(samples, collate_fn_map=table)


def _arrays(values: Sequence[Any], *, collate_fn_map: Any) -> Any:
    stacked, first = current().stacked(values), values[0]
    if stacked is None and is_numeric(first):
        with contextlib.suppress(AttributeError):
            if len(set(map(_dtype_of, values))) == 1:  # torch promotes mixed types in its own way
                stacked = np.array(values)
    if stacked is None:
        return original.collate_numpy_array_fn(values, collate_fn_map=collate_fn_map)
    return torch.from_numpy(stacked)


def _integers(values: Sequence[Any], *, collate_fn_map: Any) -> Any:
    array = np.array(values)
    return torch.from_numpy(array) if array.dtype == np.int64 else torch.tensor(values)


def _tensors(values: Sequence[Any], *, collate_fn_map: Any) -> Any:
    """The original would stack into shared memory of its own, outside the budget."""
    if values[0].is_nested or values[0].layout != torch.strided:
        return original.collate_tensor_fn(values, collate_fn_map=collate_fn_map)
    return torch.stack([torch.from_numpy(v) if isinstance(v, np.ndarray) else v for v in values])


def as_tensors(collate: Callable[[Any], Any], samples: Any) -> Any:
    return map_leaves(lambda _, leaf: from_array(leaf) if is_numeric(leaf) else leaf, collate(samples))
