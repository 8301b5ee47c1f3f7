"""Appends the old IR's operators. Many of today's Python functions no longer can."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from paddle.base.framework import Variable
from paddle.base.layer_helper import LayerHelper

from headrace.ops.errors import kind_of

_TOLD_THEIR_DTYPE = {"fill_constant_batch_size_like", "gaussian_random", "uniform_random"}


def append(
    kind: str,
    inputs: Mapping[str, Any],
    name: str | None = None,
    *,
    result: str = "Out",
    dtype: Any = None,
    out: Any = None,
    others: Mapping[str, Any] | None = None,
    **attributes: Any,
) -> Any:
    """Returns the output called `result`. `others` gives each other output a variable, or a dtype."""
    lists = [value if isinstance(value, list) else [value] for value in inputs.values()]
    given = [require_variable(kind, value) for values in lists for value in values]
    helper = LayerHelper(kind, name=name)
    if out is None:
        out = helper.create_variable_for_type_inference(given[0].dtype if dtype is None else dtype)
    if kind in _TOLD_THEIR_DTYPE:
        attributes["dtype"] = out.dtype
    outputs = {result: out}
    for key, other in (others or {}).items():
        made = isinstance(other, Variable)
        outputs[key] = other if made else helper.create_variable_for_type_inference(other, stop_gradient=True)
    helper.append_op(type=kind, inputs=dict(inputs), outputs=outputs, attrs=attributes)
    return outputs[result]


def require_variable(layer: str, value: Any) -> Any:
    if not isinstance(value, Variable):
        raise TypeError(f"{layer} takes variables, such as fluid.data makes, but was given {kind_of(value)}")
    return value


def scale(x: Any, factor: float, bias: float = 0.0, name: str | None = None) -> Any:
    return append("scale", {"X": x}, name, scale=float(factor), bias=float(bias))


def with_one_axis(scalar: Any, name: str | None = None) -> Any:
    """1.x had no tensors without axes."""
    return append("reshape2", {"X": scalar}, name, others={"XShape": scalar.dtype}, shape=[1])


def constant(variable: Any) -> Any:
    variable.stop_gradient = True
    return variable
