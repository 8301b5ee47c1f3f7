"""Ops under `torch.compile`: one custom op runs every forward, and another every backward."""

from __future__ import annotations

import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from headrace.ops.definition import Call, Definition
from headrace.ops.errors import OpError
from headrace.ops.spec import Spec
from headrace.torch.op_tensors import arrays_of, input_arrays, tensor_like

_NAMES = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 float32 float64 complex64 complex128"
_TO_TORCH = {np.dtype(name): getattr(torch, name) for name in _NAMES.split() if hasattr(torch, name)}
_TO_NUMPY = {theirs: ours for ours, theirs in _TO_TORCH.items()}

# A graph can hold no Python object, so it holds a key to one. There is an entry for each traced call.
_calls: dict[str, Call] = {}


def apply(definition: Definition, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The compiler reads this function."""
    values, constants = definition.split(args, kwargs)
    fixed = {name: _fixed(definition, name, value) for name, value in constants.items()}
    key = _register(definition, len(values), **fixed)
    for number, value in enumerate(values):
        if not isinstance(value, (torch.Tensor, np.ndarray)):
            raise _calls[key].not_a_tensor(number, value, "a torch tensor or a NumPy array")
    outputs = torch.ops.headrace.forward(key, [torch.as_tensor(value) for value in values])
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _fixed(definition: Definition, name: str, value: Any) -> Any:
    """The compiler makes a symbol of a number that has changed. This has it compile for each value."""
    if isinstance(value, (torch.Tensor, np.ndarray)):
        advice = "A compiled graph would keep its first value. Make it an input, with None for its gradient."
        raise definition.origin.error(f"the constant `{name}` is an array", advice)
    if type(value) in (tuple, list):
        return type(value)([_fixed(definition, name, item) for item in value])
    return guard_scalar(value) if isinstance(value, (int, float, torch.SymInt, torch.SymFloat)) else value


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _register(definition: Definition, count: int, /, **constants: Any) -> str:
    # Random, so that the compiler's cache on disk never serves the shapes of an op before it was edited.
    key = f"{definition.origin.name}-{uuid.uuid4().hex}"
    _calls[key] = Call(definition, count, constants)
    return key


def _call(key: str) -> Call:
    if key not in _calls:
        raise OpError(f"op {key.rpartition('-')[0]}: its graph was traced in another process. Trace it here.")
    return _calls[key]


def _forward(key: str, inputs: Sequence[Any]) -> list[Any]:
    call = _call(key)
    return [tensor_like(inputs[0], each) for each in call.forward(input_arrays(call, inputs), traced=True)]


def _forward_shapes(key: str, inputs: Sequence[Any]) -> list[Any]:
    call, outputs = _call(key), []
    for number, tensor in enumerate(inputs):
        if tensor.dtype not in _TO_NUMPY:
            raise call.unfit_for_numpy(number, str(tensor.dtype))
    for spec in call.traced_outputs([Spec(tensor.shape, _TO_NUMPY[tensor.dtype]) for tensor in inputs]):
        shape = [torch.library.get_ctx().new_dynamic_size() if size is None else size for size in spec.shape]
        outputs.append(inputs[0].new_empty(shape, dtype=_TO_TORCH[spec.dtype]))
    return outputs


def _backward(key: str, tensors: Sequence[Any]) -> list[Any]:
    """The graph cannot know which gradients will be None, so those become zeros."""
    gradients = zip(tensors, _call(key).backward(arrays_of(tensors)), strict=False)
    return [
        like.new_zeros(like.shape) if each is None else tensor_like(like, each) for like, each in gradients
    ]


def _backward_shapes(key: str, tensors: Sequence[Any]) -> list[Any]:
    return [tensor.new_empty(tensor.shape) for tensor in tensors[: len(_call(key).names)]]


def _save(ctx: Any, inputs: tuple[str, Sequence[Any]], output: Sequence[Any]) -> None:
    ctx.key = inputs[0]
    ctx.save_for_backward(*inputs[1], *output)


def _differentiate(ctx: Any, gradients: Sequence[Any]) -> tuple[None, list[Any]]:
    results = torch.ops.headrace.backward(ctx.key, [*ctx.saved_tensors, *gradients])
    needed = ctx.needs_input_grad[1]
    return None, [result if needed[number] else None for number, result in enumerate(results)]


def _define(name: str, run: Any, shapes: Any) -> Any:
    schema = "(str key, Tensor[] tensors) -> Tensor[]"
    custom = torch.library.custom_op(f"headrace::{name}", run, mutates_args=(), schema=schema)
    custom.register_fake(shapes)
    return custom


_define("forward", _forward, _forward_shapes).register_autograd(_differentiate, setup_context=_save)
_define("backward", _backward, _backward_shapes)
