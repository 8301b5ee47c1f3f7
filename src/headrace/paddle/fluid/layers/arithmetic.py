"""Arithmetic, element by element and on matrices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import paddle

from headrace.paddle.fluid.layers.activations import activate, without_arguments
from headrace.paddle.fluid.layers.operators import append, require_variable, with_one_axis
from headrace.paddle.fluid.mode import static

abs = without_arguments("abs")
ceil = without_arguments("ceil")
cos = without_arguments("cos")
exp = without_arguments("exp")
floor = without_arguments("floor")
log = without_arguments("log")
reciprocal = without_arguments("reciprocal")
rsqrt = without_arguments("rsqrt")
sin = without_arguments("sin")
sqrt = without_arguments("sqrt")
square = without_arguments("square")


def _elementwise(kind: str) -> Callable[..., Any]:
    def layer(x: Any, y: Any, axis: int = -1, act: str | None = None, name: str | None = None) -> Any:
        """`axis` is the axis of the larger tensor at which the smaller one's axes start."""
        if axis != -1:
            rank = max(len(require_variable(kind, each).shape) for each in (x, y))
            x, y = _aligned(x, axis, rank), _aligned(y, axis, rank)
        return activate(append(kind, {"X": x, "Y": y}, name, axis=-1), act)

    layer.__name__ = layer.__qualname__ = kind
    return static(layer)


def _aligned(x: Any, axis: int, rank: int) -> Any:
    after = list(range(len(x.shape), rank - axis))
    return paddle.unsqueeze(x, after) if after else x


elementwise_add = _elementwise("elementwise_add")
elementwise_div = _elementwise("elementwise_div")
elementwise_max = _elementwise("elementwise_max")
elementwise_min = _elementwise("elementwise_min")
elementwise_mul = _elementwise("elementwise_mul")
elementwise_pow = _elementwise("elementwise_pow")
elementwise_sub = _elementwise("elementwise_sub")


@static
def scale(
    x: Any,
    scale: Any = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: str | None = None,
    name: str | None = None,
) -> Any:
    return activate(paddle.scale(x, scale, bias, bias_after_scale, name=name), act)


@static
def pow(x: Any, factor: Any = 1.0, name: str | None = None) -> Any:
    return paddle.pow(x, factor, name)


@static
def clip(x: Any, min: float, max: float, name: str | None = None) -> Any:
    return append("clip", {"X": x}, name, min=float(min), max=float(max))


@static
def matmul(
    x: Any,
    y: Any,
    transpose_x: bool = False,
    transpose_y: bool = False,
    alpha: float = 1.0,
    name: str | None = None,
) -> Any:
    product = append("matmul_v2", {"X": x, "Y": y}, name, trans_x=transpose_x, trans_y=transpose_y)
    product = product if product.shape else with_one_axis(product)
    return product if alpha == 1 else scale(product, alpha)


@static
def mul(x: Any, y: Any, x_num_col_dims: int = 1, y_num_col_dims: int = 1, name: str | None = None) -> Any:
    return append("mul", {"X": x, "Y": y}, name, x_num_col_dims=x_num_col_dims, y_num_col_dims=y_num_col_dims)
