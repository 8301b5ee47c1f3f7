"""An op on Paddle's tensors: a `PyLayer` when eager, and part of the program in a static graph."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import paddle
from paddle.autograd import PyLayer
from paddle.base import core

from headrace.core import versions
from headrace.ops.definition import Call, Definition
from headrace.ops.errors import OpError
from headrace.ops.spec import is_differentiable
from headrace.paddle import op_static
from headrace.paddle.op_tensors import as_inputs, input_arrays, require_paddle_dtypes, tensor_like

versions.require("Paddle", paddle.__version__, "hr.op")


@paddle.jit.not_to_static  # type: ignore[untyped-decorator]
def apply(definition: Definition, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    # to_static translates every Python frame that runs below it, and would trace the user's NumPy.
    translator = core.set_eval_frame(None)
    try:
        call, inputs = definition.bind(args, kwargs)
        if not paddle.in_dynamic_mode():
            return op_static.apply(call, inputs)
        return _apply_eagerly(call, as_inputs(call, inputs, paddle.Tensor))
    finally:
        core.set_eval_frame(translator)


# Break the graph at once. An older Paddle does so when it reaches a call that it cannot translate.
if force_dynamic := getattr(getattr(paddle.jit, "marker", None), "force_dynamic", None):
    force_dynamic(apply)


def _apply_eagerly(call: Call, inputs: Sequence[Any]) -> Any:
    guard = _SecondPassGuard(call)
    outputs = _Eager.apply(call, guard, *inputs)
    for output in outputs if isinstance(outputs, tuple) else (outputs,):
        if not output.stop_gradient:
            output._register_grad_hook(guard)
    return outputs


class _SecondPassGuard:
    """`.backward()` frees a PyLayer's context, even with retain_graph, and another pass crashes Paddle."""

    context: Callable[[], Any]

    def __init__(self, call: Call) -> None:
        self._call = call

    def __call__(self, gradient: Any) -> None:
        if self.context() is None:
            advice = "Add the losses and call .backward() once, or use paddle.grad(..., retain_graph=True)."
            raise self._call.origin.error("Paddle cannot run .backward() through a Python op twice", advice)


class _Eager(PyLayer):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, call: Call, guard: _SecondPassGuard, *inputs: Any) -> Any:
        guard.context = weakref.ref(ctx)
        arrays = call.forward(input_arrays(call, inputs))
        require_paddle_dtypes(call, arrays)
        outputs = [tensor_like(inputs[0], array) for array in arrays]
        ctx.call = call
        if integers := [outputs[number] for number, each in enumerate(arrays) if not is_differentiable(each)]:
            ctx.mark_non_differentiable(*integers)
        ctx.needed = [not tensor.stop_gradient for tensor in inputs]
        # An output itself would refer back to `ctx`, in a cycle that only a backward pass breaks.
        ctx.save_for_backward(*inputs, *(output.detach() for output in outputs))
        ctx.versions = [tensor.inplace_version for tensor in (*inputs, *outputs)]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        tensors = ctx.saved_tensor()
        for number, tensor in enumerate(tensors):
            if tensor.inplace_version != ctx.versions[number]:
                raise _overwritten(ctx.call, number)
        saved = [tensor.numpy() for tensor in tensors]
        arrived = [
            np.zeros_like(output) if gradient is None else gradient.numpy()
            for output, gradient in zip(saved[len(ctx.needed) :], gradients, strict=True)
        ]
        # Paddle refuses a gradient for an input that wants none, and crashes on None for one that does.
        results = [
            tensor_like(tensor, np.zeros_like(like, order="C") if array is None else array)
            if needed
            else None
            for tensor, like, array, needed in zip(
                tensors, saved, ctx.call.backward(saved + arrived), ctx.needed, strict=False
            )
        ]
        if paddle.is_grad_enabled():
            sources = [each for each in (*tensors[: len(results)], *gradients) if each is not None]
            results = [each if each is None else _Final.apply(ctx.call, each, *sources) for each in results]
        return tuple(results)


class _Final(PyLayer):  # type: ignore[misc]
    """Under `create_graph`, a gradient without a history would count as a constant, in silence."""

    @staticmethod
    def forward(ctx: Any, call: Call, gradient: Any, *sources: Any) -> Any:
        ctx.call = call
        return gradient.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> None:
        raise ctx.call.no_second_derivative()


def _overwritten(call: Call, number: int) -> OpError:
    """Paddle checks this for its own operations, but not for a `PyLayer`."""
    count = len(call.names)
    label = f"input `{call.names[number]}`" if number < count else call.checks.output(number - count)
    return call.origin.error(f"{label} was changed in place before backward could read it", "Change a clone.")
