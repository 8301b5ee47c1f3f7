"""Runs programs, and gives what 1.x gave."""

from __future__ import annotations

from typing import Any

import paddle
from paddle.base.framework import Program
from paddle.static import global_scope, scope_guard

from headrace.core.errors import add_note
from headrace.ops.errors import listed
from headrace.paddle.fluid import mode
from headrace.paddle.fluid.compiler import CompiledProgram
from headrace.paddle.fluid.fetched import as_in_1x
from headrace.paddle.fluid.layers.io import with_next_batches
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
        if isinstance(program, CompiledProgram):
            program, feed = program.on_one_device(self.place, feed)
        feed = with_next_batches(program, feed)
        names, caching = (feed_var_name, fetch_var_name), (use_program_cache, use_prune)
        try:
            with own_exceptions():
                fetched = super().run(program, feed, fetch_list, *names, scope, return_numpy, *caching)
        except Exception as error:
            if unfed := _unfed(program, feed):
                add_note(error, f"The program reads {listed(unfed)}, which `feed` does not have.")
            raise
        return fetched and [as_in_1x(value) for value in fetched]


def _unfed(program: Any, feed: Any) -> list[str]:
    """Paddle's own error for these speaks of dimensions, and a Python op's of None."""
    program = paddle.static.default_main_program() if program is None else program
    if not isinstance(program, Program) or not isinstance(feed or {}, dict):
        return []
    block = program.global_block()
    lacking = {name for op in block.ops for name in op.input_arg_names} - set(feed or ())
    return [name for name, variable in block.vars.items() if variable.is_data and name in lacking]


refuse_others(__name__)
