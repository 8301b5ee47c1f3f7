"""NumPy functions in a program of Paddle's old IR, through `py_func`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import paddle
from paddle.base.data_feeder import convert_dtype

from headrace.ops.checks import Array
from headrace.ops.definition import Call
from headrace.ops.spec import Spec
from headrace.paddle.op_errors import reporting


def spec_of_variable(variable: Any) -> Spec:
    return Spec([None if size < 0 else size for size in variable.shape], convert_dtype(variable.dtype))


def shape_of(spec: Spec) -> list[int]:
    return [-1 if size is None else int(size) for size in spec.shape]


def append_op(call: Call, inputs: list[Any], specs: Sequence[Spec]) -> list[Any]:
    block = paddle.static.default_main_program().current_block()
    outputs = [
        block.create_var(
            name=paddle.utils.unique_name.generate("headrace_op"), shape=shape_of(each), dtype=each.dtype
        )
        for each in specs
    ]
    append_py_func(lambda arrays: call.forward(arrays, traced=True), call.backward, inputs, outputs)
    return outputs


def append_py_func(
    forward: Callable[[list[Array]], Sequence[Array]],
    backward: Callable[[list[Array]], Sequence[Array | None]],
    inputs: list[Any],
    outputs: list[Any],
) -> None:
    """`backward` receives the inputs, the outputs and the outputs' gradients."""

    @reporting
    def run_forward(*tensors: Any) -> Any:
        return forward([np.array(tensor) for tensor in tensors]) or None

    @reporting
    def run_backward(*tensors: Any) -> list[Array]:
        saved = [np.array(tensor) for tensor in tensors[: len(inputs) + len(outputs)]]
        arrived = zip(saved[len(inputs) :], tensors[len(saved) :], strict=True)
        gradients = [np.zeros_like(like) if each is None else np.array(each) for like, each in arrived]
        results = zip(saved, backward(saved + gradients), strict=False)
        return [np.zeros_like(like) if each is None else each for like, each in results]

    # Paddle takes an output without axes for one whose shape was forgotten.
    scalars = [output for output in outputs if not output.shape]
    for output in scalars:
        output.desc.set_shape([1])
    paddle.static.py_func(run_forward, inputs, outputs, run_backward)
    for output in scalars:
        output.desc.set_shape([])
