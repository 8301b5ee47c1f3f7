"""Runs programs, and gives what 1.x gave."""

from __future__ import annotations

from typing import Any

import numpy as np
import paddle
from paddle.static import global_scope, scope_guard

from headrace.paddle.fluid import mode
from headrace.paddle.fluid.names import refuse_others
from headrace.paddle.op_errors import own_exceptions

__all__ = ["Executor", "global_scope", "scope_guard"]


class Executor(paddle.static.Executor):  # type: ignore[misc]
    def __init__(self, place: Any = None) -> None:
        mode.enter()
        super().__init__(place)

    def run(
        self,
        program: Any = None,
        feed: Any = None,
        fetch_list: Any = None,
        feed_var_name: str = "feed",
        fetch_var_name: str = "fetch",
        scope: Any = None,
        return_numpy: bool = True,
        use_program_cache: bool = False,
        return_merged: bool = True,
        use_prune: bool = False,
    ) -> Any:
        """`return_merged` concerns several devices, and changes nothing on one."""
        mode.enter()
        names, caching = (feed_var_name, fetch_var_name), (use_program_cache, use_prune)
        with own_exceptions():
            fetched = super().run(program, feed, fetch_list, *names, scope, return_numpy, *caching)
        return fetched and [_with_an_axis(value) for value in fetched]


def _with_an_axis(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return np.atleast_1d(value)
    if isinstance(value, paddle.base.core.DenseTensor) and not value.shape():
        value._set_dims([1])
    return value


refuse_others(__name__)
