"""Normalisation other than by the batch."""

from __future__ import annotations

from typing import Any

from paddle import ParamAttr
from paddle.static import nn

from headrace.paddle.fluid.layers.activations import activate
from headrace.paddle.fluid.layers.operators import append
from headrace.paddle.fluid.mode import static


@static
def instance_norm(
    input: Any, epsilon: float = 1e-5, param_attr: Any = None, bias_attr: Any = None, name: str | None = None
) -> Any:
    """Today's function makes no scale or bias unless it is given attributes."""
    return nn.instance_norm(
        input, epsilon, ParamAttr._to_attr(param_attr), ParamAttr._to_attr(bias_attr), name
    )


@static
def layer_norm(
    input: Any,
    scale: bool = True,
    shift: bool = True,
    begin_norm_axis: int = 1,
    epsilon: float = 1e-5,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: str | None = None,
    name: str | None = None,
) -> Any:
    options = scale, shift, begin_norm_axis, epsilon, param_attr, bias_attr
    return activate(nn.layer_norm(input, *options, name=name), act)


@static
def group_norm(
    input: Any,
    groups: int,
    epsilon: float = 1e-5,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: str | None = None,
    data_layout: str = "NCHW",
    name: str | None = None,
) -> Any:
    return activate(
        nn.group_norm(input, groups, epsilon, param_attr, bias_attr, None, data_layout, name), act
    )


@static
def lrn(
    input: Any,
    n: int = 5,
    k: float = 1.0,
    alpha: float = 1e-4,
    beta: float = 0.75,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Any:
    options: dict[str, Any] = {"n": n, "k": float(k), "alpha": float(alpha), "beta": float(beta)}
    return append(
        "lrn", {"X": input}, name, others={"MidOut": input.dtype}, data_format=data_format, **options
    )


@static
def l2_normalize(x: Any, axis: int | None, epsilon: float = 1e-12, name: str | None = None) -> Any:
    axis = 0 if len(x.shape) == 1 else 1 if axis is None else axis
    return append("norm", {"X": x}, name, others={"Norm": x.dtype}, axis=axis, epsilon=float(epsilon))
