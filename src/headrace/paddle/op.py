"""An op on Paddle's tensors: a `PyLayer` when eager, and part of the program in a static graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import paddle
from paddle.autograd import PyLayer
from paddle.base import core

from headrace.ops.definition import Call, Definition
from headrace.ops.spec import is_differentiable
from headrace.paddle import op_static
from headrace.paddle.op_tensors import as_inputs, input_arrays, tensor_like


@paddle.jit.marker.force_dynamic  # type: ignore[untyped-decorator]
@paddle.jit.not_to_static  # type: ignore[untyped-decorator]
def apply(definition: Definition, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    # to_static translates every Python frame that runs below it, and would trace the user's NumPy.
    translator = core.set_eval_frame(None)
    try:
        call, inputs = definition.bind(args, kwargs)
        if not paddle.in_dynamic_mode():
            return op_static.apply(call, inputs)
        return _Eager.apply(call, *as_inputs(call, inputs, paddle.Tensor))
    finally:
        core.set_eval_frame(translator)


class _Eager(PyLayer):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, call: Call, *inputs: Any) -> Any:
        arrays = call.forward(input_arrays(call, inputs))
        outputs = [tensor_like(inputs[0], array) for array in arrays]
        ctx.call = call
        if integers := [outputs[number] for number, each in enumerate(arrays) if not is_differentiable(each)]:
            ctx.mark_non_differentiable(*integers)
        ctx.needed = [not tensor.stop_gradient for tensor in inputs]
        ctx.save_for_backward(*inputs, *outputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        tensors = ctx.saved_tensor()
        saved = [tensor.numpy() for tensor in tensors]
        arrived = [
            np.zeros_like(output) if gradient is None else gradient.numpy()
            for output, gradient in zip(saved[len(ctx.needed) :], gradients, strict=True)
        ]
        arrays = ctx.call.backward(saved + arrived)
        # Paddle refuses a gradient for an input that wants none.
        return tuple(
            tensor_like(tensor, array) if needed and array is not None else None
            for tensor, array, needed in zip(tensors, arrays, ctx.needed, strict=False)
        )
