"""Two memory passes. They do nothing, as in Paddle 1.8: the executor frees a variable after its last use."""

from __future__ import annotations

from typing import Any

from headrace.paddle.fluid.names import refuse_others

__all__ = ["memory_optimize", "release_memory"]


def memory_optimize(
    input_program: Any,
    skip_opt_set: Any = None,
    print_log: bool = False,
    level: int = 0,
    skip_grads: bool = True,
) -> None:
    pass


def release_memory(input_program: Any, skip_opt_set: Any = None) -> None:
    pass


refuse_others(__name__)
