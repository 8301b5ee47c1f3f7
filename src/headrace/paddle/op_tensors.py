"""An op's arguments and results, between Paddle and NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import paddle

from headrace.ops.checks import Array
from headrace.ops.definition import Call
from headrace.paddle.tensors import from_array


def as_inputs(call: Call, values: Sequence[Any], kind: type) -> Sequence[Any]:
    """NumPy arrays may stand beside tensors."""
    for number, value in enumerate(values):
        if not isinstance(value, kind):
            if not isinstance(value, (np.ndarray, np.generic)):
                raise call.not_a_tensor(number, value, "a Paddle tensor or a NumPy array")
            values = [*values[:number], paddle.to_tensor(np.asarray(value)), *values[number + 1 :]]
    return values


def input_arrays(call: Call, inputs: Sequence[Any]) -> list[Array]:
    arrays = []
    for number, tensor in enumerate(inputs):
        arrays.append(array := tensor.numpy())
        if array.dtype == np.uint16:  # Paddle's stand-in for bfloat16
            raise call.unfit_for_numpy(number, "bfloat16")
    return arrays


def require_paddle_dtypes(call: Call, outputs: Sequence[Any]) -> None:
    """Paddle would take uint16 for bfloat16, in silence."""
    for number, output in enumerate(outputs):
        if output.dtype.kind == "u" and output.dtype.itemsize > 1:
            what = f"{call.checks.output(number)} has dtype {output.dtype}, which Paddle lacks"
            raise call.origin.error(what, "Convert it with .astype('int64').")


def tensor_like(neighbour: Any, array: Array) -> Any:
    place = neighbour.place
    return from_array(array) if place.is_cpu_place() else paddle.to_tensor(array, place=place)
