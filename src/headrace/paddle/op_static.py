"""An op in a static program. Under PIR, forward and backward are each a registered op, in a pylayer."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import paddle
from paddle.base.data_feeder import convert_dtype
from paddle.jit.dy2static.py_layer import StaticPyLayerContext
from paddle.pir.core import convert_np_dtype_to_dtype_

from headrace.core import versions
from headrace.ops.checks import Array
from headrace.ops.definition import Call
from headrace.ops.spec import Spec, is_differentiable
from headrace.paddle import op_old_ir
from headrace.paddle.op_errors import reporting
from headrace.paddle.op_tensors import as_inputs, require_paddle_dtypes, tensor_like

# Sizes that stand in for an unknown one, such as the batch's. Many numbers divide the second.
_STAND_INS = 8, 720720
_numbers = itertools.count()


def apply(call: Call, values: Sequence[Any]) -> Any:
    in_pir = paddle.framework.in_pir_mode()
    if in_pir and (reason := versions.lack("Paddle", paddle.__version__, "hr.op in a graph")):
        raise call.origin.error(reason, "Use eager mode, or to_static(full_graph=False).")
    # to_static leaves a layer's parameters as eager tensors until an operation takes them.
    values = [paddle.assign(each) if isinstance(each, paddle.Tensor) else each for each in values]
    inputs = list(as_inputs(call, values, paddle.pir.Value if in_pir else paddle.static.Variable))
    for number, value in enumerate(inputs):
        if convert_dtype(value.dtype) == "uint16":
            raise call.unfit_for_numpy(number, "bfloat16")
    specs = _declared(call, [op_old_ir.spec_of_variable(value) for value in inputs])
    require_paddle_dtypes(call, specs)
    outputs = (_in_pir if in_pir else op_old_ir.append_op)(call, inputs, specs)
    for output, spec in zip(outputs, specs, strict=True):
        output.stop_gradient = not is_differentiable(spec) or all(each.stop_gradient for each in inputs)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _declared(call: Call, inputs: Sequence[Spec]) -> list[Spec]:
    """An output's size is unknown if it changes with the inputs' unknown ones."""
    small, large = (
        call.traced_outputs(
            [Spec([size if n is None else n for n in each.shape], each.dtype) for each in inputs]
        )
        for size in _STAND_INS
    )
    return [
        Spec([m if m == n else None for m, n in zip(one.shape, other.shape, strict=True)], one.dtype)
        for one, other in zip(small, large, strict=True)
    ]


def _in_pir(call: Call, inputs: list[Any], specs: Sequence[Spec]) -> list[Any]:
    # A pylayer would merge an input that is given twice, and then miscount the gradients.
    inputs = [
        paddle.assign(value) if any(map(value.is_same, inputs[:number])) else value
        for number, value in enumerate(inputs)
    ]
    # What backward reads must go through this: to_static cannot split a program whose backward captures it.
    context = StaticPyLayerContext()
    input_specs = [op_old_ir.spec_of_variable(value) for value in inputs]

    def gradients_or_zeros(arrays: list[Array]) -> list[Array]:
        gradients = zip(arrays, call.backward(arrays), strict=False)
        return [np.zeros_like(like) if each is None else each for like, each in gradients]

    def forward(*values: Any) -> list[Any]:
        outputs = _append(call, lambda arrays: call.forward(arrays, traced=True), values, specs)
        context.save_for_backward(*values, *outputs)
        return outputs

    def backward(*gradients: Any) -> list[Any]:
        results = _append(call, gradients_or_zeros, [*context.saved_tensor(), *gradients], input_specs)
        return [None if value.stop_gradient else each for value, each in zip(inputs, results, strict=True)]

    outputs = paddle.static.nn.static_pylayer(forward, inputs, backward)
    return outputs if isinstance(outputs, list) else [outputs]


def _append(
    call: Call, function: Callable[[list[Array]], list[Array]], inputs: Sequence[Any], specs: Sequence[Spec]
) -> list[Any]:
    # An exception inside `describe` would abort the process.
    descriptions = [(convert_np_dtype_to_dtype_(each.dtype), op_old_ir.shape_of(each)) for each in specs]

    @reporting
    def run(*tensors: Any) -> Any:
        return tuple(_result(tensors[0], each) for each in function([each.numpy() for each in tensors]))

    def describe(*tensors: Any) -> Any:
        return tuple(paddle.static.MetaTensor(dtype=dtype, shape=shape) for dtype, shape in descriptions)

    names = [f"x{number}" for number in range(len(inputs))]
    outputs = paddle.static.register_op(
        _with_parameters(names, run),
        name=f"{call.origin.name}_{next(_numbers)}",
        infer_meta=_with_parameters(names, describe),
        input_names=names,
        output_names=[f"out{number}" for number in range(len(specs))],
    )(*inputs)
    return list(outputs) if len(specs) > 1 else [outputs]


def _result(neighbour: Any, array: Array) -> Any:
    """Paddle takes an empty result, which has no memory, for one that was never set."""
    if array.size:
        return tensor_like(neighbour, array)
    tensor = tensor_like(neighbour, np.zeros(1, array.dtype))
    tensor.get_tensor()._set_dims(array.shape)
    return tensor


def _with_parameters(names: Sequence[str], function: Callable[..., Any]) -> Any:
    """`register_op` finds tensors only in parameters of their own, so `*tensors` will not do."""
    listed = ", ".join(names)
    return eval(f"lambda {listed}: function({listed})", {"function": function})
