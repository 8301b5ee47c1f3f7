"""Making, copying and joining tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import paddle
from paddle.base.layer_helper import LayerHelper

from headrace.paddle.fluid.layers.operators import append, constant
from headrace.paddle.fluid.mode import static
from headrace.paddle.fluid.names import refuse_others

__all__ = [
    "assign",
    "cast",
    "concat",
    "create_global_var",
    "create_parameter",
    "create_tensor",
    "fill_constant",
    "fill_constant_batch_size_like",
    "gaussian_random",
    "ones",
    "ones_like",
    "sum",
    "sums",
    "uniform_random",
    "zeros",
    "zeros_like",
]

assign = static(paddle.assign)
create_global_var = static(paddle.static.create_global_var)
create_parameter = static(paddle.static.create_parameter)


@static
def create_tensor(dtype: Any, name: str | None = None, persistable: bool = False) -> Any:
    helper = LayerHelper("create_tensor", name=name)
    return helper.create_variable(name=helper.name, dtype=dtype, persistable=persistable)


@static
def fill_constant(shape: Any, dtype: Any, value: Any, force_cpu: bool = False, out: Any = None) -> Any:
    return paddle.tensor.fill_constant(shape, dtype, value, force_cpu, out)


@static
def fill_constant_batch_size_like(
    input: Any,
    shape: Sequence[int],
    dtype: Any,
    value: float,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    force_cpu: bool = False,
) -> Any:
    filled = append(
        "fill_constant_batch_size_like",
        {"Input": input},
        dtype=dtype,
        shape=list(shape),
        value=float(value),
        input_dim_idx=input_dim_idx,
        output_dim_idx=output_dim_idx,
        force_cpu=force_cpu,
    )
    return constant(filled)


def zeros(shape: Any, dtype: Any, force_cpu: bool = False) -> Any:
    return fill_constant(shape, dtype, 0, force_cpu)


def ones(shape: Any, dtype: Any, force_cpu: bool = False) -> Any:
    return fill_constant(shape, dtype, 1, force_cpu)


@static
def zeros_like(x: Any, out: Any = None) -> Any:
    return constant(append("fill_any_like", {"X": x}, out=out, value=0.0))


@static
def ones_like(x: Any, out: Any = None) -> Any:
    return constant(append("fill_any_like", {"X": x}, out=out, value=1.0))


@static
def uniform_random(
    shape: Sequence[int], dtype: Any = "float32", min: float = -1.0, max: float = 1.0, seed: int = 0
) -> Any:
    options: dict[str, Any] = {"shape": _numbers(shape), "min": float(min), "max": float(max), "seed": seed}
    return constant(append("uniform_random", {}, dtype=dtype, **options))


@static
def gaussian_random(
    shape: Sequence[int], mean: float = 0.0, std: float = 1.0, seed: int = 0, dtype: Any = "float32"
) -> Any:
    options: dict[str, Any] = {"shape": _numbers(shape), "mean": float(mean), "std": float(std), "seed": seed}
    return constant(append("gaussian_random", {}, dtype=dtype, **options))


def _numbers(shape: Any) -> list[int]:
    if not isinstance(shape, (list, tuple)) or paddle.utils._contain_var(shape):
        raise NotImplementedError("a random tensor whose shape is a variable is not covered. Give numbers.")
    return list(shape)


@static
def cast(x: Any, dtype: Any) -> Any:
    return paddle.cast(x, dtype)


@static
def concat(input: Sequence[Any], axis: Any = 0, name: str | None = None) -> Any:
    return paddle.concat(input, axis, name)


@static
def sums(input: Any, out: Any = None) -> Any:
    return append("sum", {"X": list(input) if isinstance(input, (list, tuple)) else input}, out=out)


def sum(x: Any) -> Any:
    """Adds a list of tensors. Today's `sum` is `reduce_sum`."""
    return sums(x)


refuse_others(__name__)
