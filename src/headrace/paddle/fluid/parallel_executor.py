"""`ParallelExecutor`, on one device."""

from __future__ import annotations

from typing import Any

import paddle

from headrace.paddle.fluid.compiler import BuildStrategy, CompiledProgram, ExecutionStrategy, require_one
from headrace.paddle.fluid.executor import Executor, global_scope
from headrace.paddle.fluid.names import refuse_others

__all__ = ["ParallelExecutor"]


class ParallelExecutor:
    device_count = 1

    def __init__(
        self,
        use_cuda: bool,
        loss_name: str | None = None,
        main_program: Any = None,
        share_vars_from: ParallelExecutor | None = None,
        exec_strategy: ExecutionStrategy | None = None,
        build_strategy: BuildStrategy | None = None,
        num_trainers: int = 1,
        trainer_id: int = 0,
        scope: Any = None,
    ) -> None:
        require_one(num_trainers, "trainers", "Leave num_trainers at 1.")
        self._executor = Executor(paddle.CUDAPlace(0) if use_cuda else paddle.CPUPlace())
        self._compiled = CompiledProgram(main_program).with_data_parallel(
            loss_name, build_strategy, exec_strategy
        )
        self._scope: Any = share_vars_from._scope if share_vars_from else scope or global_scope()

    def run(self, fetch_list: Any, feed: Any = None, feed_dict: Any = None, return_numpy: bool = True) -> Any:
        feed = feed_dict if feed is None else feed
        return self._executor.run(
            self._compiled, feed, fetch_list, scope=self._scope, return_numpy=return_numpy
        )


refuse_others(__name__)
