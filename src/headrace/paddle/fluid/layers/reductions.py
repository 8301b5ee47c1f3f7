"""Reductions. Where today's leave no axis, these leave one of size 1."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import paddle

from headrace.paddle.fluid.layers.operators import append, constant, with_one_axis
from headrace.paddle.fluid.mode import static


def _reduction(kind: str) -> Callable[..., Any]:
    def layer(input: Any, dim: Any = None, keep_dim: bool = False, name: str | None = None) -> Any:
        axes = [] if dim is None else list(dim) if isinstance(dim, (list, tuple)) else [dim]
        result = append(kind, {"X": input}, name, dim=axes, keep_dim=keep_dim, reduce_all=not axes)
        return result if result.shape else with_one_axis(result)

    layer.__name__ = layer.__qualname__ = kind
    return static(layer)


reduce_max = _reduction("reduce_max")
reduce_mean = _reduction("reduce_mean")
reduce_min = _reduction("reduce_min")
reduce_prod = _reduction("reduce_prod")
reduce_sum = _reduction("reduce_sum")


@static
def argmax(x: Any, axis: int = 0) -> Any:
    return constant(append("arg_max", {"X": x}, dtype="int64", axis=axis))


@static
def argmin(x: Any, axis: int = 0) -> Any:
    return constant(append("arg_min", {"X": x}, dtype="int64", axis=axis))


@static
def topk(input: Any, k: Any, name: str | None = None) -> tuple[Any, Any]:
    """As in 1.x, no gradient passes."""
    values, indices = paddle.topk(input, k, name=name)
    return constant(values), constant(indices)
