"""An op's arguments and results, between torch and NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from headrace.ops.checks import Array
from headrace.ops.definition import Call


def as_inputs(call: Call, values: Sequence[Any]) -> list[Any]:
    """NumPy arrays may stand beside tensors."""
    first = next((value for value in values if isinstance(value, torch.Tensor)), torch.empty(0))
    for number, value in enumerate(values):
        if not isinstance(value, (torch.Tensor, np.ndarray, np.generic)):
            raise call.not_a_tensor(number, value, "a torch tensor or a NumPy array")
    return [each if isinstance(each, torch.Tensor) else tensor_like(first, np.array(each)) for each in values]


def input_arrays(call: Call, inputs: Sequence[Any]) -> list[Array]:
    arrays: list[Array] = []
    try:
        for tensor in inputs:
            arrays.append(tensor.numpy(force=True))
    except TypeError:
        reason = tensor.dtype if tensor.layout == torch.strided else tensor.layout
        raise call.unfit_for_numpy(len(arrays), str(reason)) from None
    return arrays


def arrays_of(tensors: Sequence[Any]) -> list[Array]:
    return [tensor.numpy(force=True) for tensor in tensors]


def tensor_like(neighbour: Any, array: Array) -> Any:
    tensor = torch.from_numpy(array)
    return tensor if neighbour.is_cpu else tensor.to(neighbour.device)
