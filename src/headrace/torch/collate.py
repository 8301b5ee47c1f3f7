"""torch's default collation, taking fields that already lie in the batch as they are."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils import collate as original

from headrace.core.context import current
from headrace.core.footprint import is_numeric
from headrace.core.nest import map_leaves
from headrace.torch.tensors import from_array


def default_collate(samples: Sequence[Any]) -> Any:
    table = original.default_collate_fn_map  # users add their own types to it
    if table.get(np.ndarray) is original.collate_numpy_array_fn:
        table = table | {np.ndarray: _arrays}
    if table.get(torch.Tensor) is original.collate_tensor_fn:
        table = table | {torch.Tensor: _tensors}
    return original.collate(samples, collate_fn_map=table)


def _arrays(values: Sequence[Any], *, collate_fn_map: Any) -> Any:
    stacked, first = current().stacked(values), values[0]
    if (
        stacked is None
        and is_numeric(first)
        and all(getattr(v, "dtype", None) is first.dtype for v in values)
    ):
        stacked = np.array(values)
    if stacked is None:
        return original.collate_numpy_array_fn(values, collate_fn_map=collate_fn_map)
    return torch.from_numpy(stacked)


def _tensors(values: Sequence[Any], *, collate_fn_map: Any) -> Any:
    """The original would stack into shared memory of its own, outside the budget."""
    if values[0].is_nested or values[0].layout != torch.strided:
        return original.collate_tensor_fn(values, collate_fn_map=collate_fn_map)
    return torch.stack([torch.from_numpy(v) if isinstance(v, np.ndarray) else v for v in values])


def as_tensors(collate: Callable[[Any], Any], samples: Any) -> Any:
    return map_leaves(lambda _, leaf: from_array(leaf) if is_numeric(leaf) else leaf, collate(samples))
