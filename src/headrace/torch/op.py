"""An op on torch's tensors: an `autograd.Function` when eager, and custom ops when traced."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._subclasses import FakeTensor

from headrace.core import versions
from headrace.ops.definition import Call, Definition
from headrace.torch import op_traced
from headrace.torch.op_tensors import arrays_of, as_inputs, input_arrays, tensor_like


def apply(definition: Definition, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if torch.compiler.is_compiling():
        return (op_traced.apply if _stays_in_the_graph() else _apply_outside)(definition, args, kwargs)
    call, inputs = definition.bind(args, kwargs)
    for value in inputs:
        if not isinstance(value, torch.Tensor):
            inputs = as_inputs(call, inputs)
        elif value.is_meta or type(value) is FakeTensor:
            return op_traced.apply(definition, args, kwargs)
    if torch._C._are_functorch_transforms_active():
        advice = "Use .backward() or torch.autograd.grad, and a loop in place of vmap."
        raise call.origin.error("it cannot run under torch.func's transforms", advice)
    return _apply_eagerly(call, *inputs)


_apply_outside = torch.compiler.disable(apply)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _stays_in_the_graph() -> bool:
    if reason := versions.lack("torch", torch.__version__, "hr.op in a graph"):
        warnings.warn(f"{reason}. The op breaks the graph, which fullgraph=True refuses.", stacklevel=1)
    return reason is None


class _Eager(torch.autograd.Function):  # type: ignore[misc]
    """Where torch.compile gives up on a caller it still tries each function below, and would trace NumPy."""

    @staticmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(ctx: Any, call: Call, *inputs: Any) -> Any:
        outputs = [tensor_like(inputs[0], array) for array in call.forward(input_arrays(call, inputs))]
        ctx.call = call
        ctx.save_for_backward(*inputs, *outputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        tensors = ctx.saved_tensors + gradients
        if torch.is_grad_enabled():
            return None, *_Gradients.apply(ctx.call, *tensors)
        return None, *_backward(ctx.call, tensors)


# Function.apply only adds a Python prelude for torch.func, which has been refused by then.
_apply_eagerly = super(torch.autograd.Function, _Eager).apply


class _Gradients(torch.autograd.Function):  # type: ignore[misc]
    """Under `create_graph`, gradients without a history would count as constants, in silence."""

    @staticmethod
    def forward(ctx: Any, call: Call, *tensors: Any) -> tuple[Any, ...]:
        ctx.call = call
        return tuple(_backward(call, tensors))

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> None:
        raise ctx.call.no_second_derivative()


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _backward(call: Call, tensors: Sequence[Any]) -> list[Any]:
    return [
        None if array is None else tensor_like(tensors[number], array)
        for number, array in enumerate(call.backward(arrays_of(tensors)))
    ]
