"""1.x programs are static without a call, and need the old IR, which still has their operators."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import paddle

from headrace.paddle.fluid.unique_name import share_counters

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def enter() -> None:
    """Called on use and not on import, so that a modern script which only probes for fluid stays eager."""
    if paddle.in_dynamic_mode():
        paddle.enable_static()
    if paddle.framework.in_pir_mode():
        paddle.pir_utils.OldIrGuard().__enter__()
    share_counters()


def static(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    @functools.wraps(function)
    def in_static_mode(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        for value in (*args, *kwargs.values()):
            if isinstance(value, (paddle.Tensor, paddle.pir.Value)):
                raise TypeError(
                    f"fluid's {function.__name__} takes variables of a 1.x program, not today's tensors\n"
                    "  Make its inputs with fluid.data. fluid.dygraph is not covered."
                )
        enter()
        return function(*args, **kwargs)

    return in_static_mode
