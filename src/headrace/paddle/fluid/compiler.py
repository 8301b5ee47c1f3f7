"""`CompiledProgram` and its strategies, on one device, where they only ever changed speed and memory."""

from __future__ import annotations

import enum
import os
from dataclasses import dataclass
from typing import Any, ClassVar

import paddle

from headrace.paddle.fluid.core import get_cuda_device_count
from headrace.paddle.fluid.framework import default_main_program
from headrace.paddle.fluid.names import refuse_others

__all__ = ["BuildStrategy", "CompiledProgram", "ExecutionStrategy"]


class _Reduce(enum.Enum):
    AllReduce, Reduce = 0, 1


class _GradientScale(enum.Enum):
    CoeffNumDevice, One, Customized = 0, 1, 2


@dataclass
class BuildStrategy:
    """Takes any setting. Those that would change a result are refused where it is used."""

    ReduceStrategy: ClassVar = _Reduce
    GradientScaleStrategy: ClassVar = _GradientScale

    reduce_strategy: _Reduce = _Reduce.AllReduce
    gradient_scale_strategy: _GradientScale = _GradientScale.CoeffNumDevice
    num_trainers: int = 1
    trainer_id: int = 0
    memory_optimize: bool | None = None
    enable_inplace: bool = True
    sync_batch_norm: bool = False


@dataclass
class ExecutionStrategy:
    num_threads: int = 0
    num_iteration_per_drop_scope: int = 100
    num_iteration_per_run: int = 1


class CompiledProgram:
    def __init__(self, program_or_graph: Any, build_strategy: BuildStrategy | None = None) -> None:
        _check(build_strategy, None)
        self._program = program_of(program_or_graph)
        self._takes_every_device = False

    def with_data_parallel(
        self,
        loss_name: str | None = None,
        build_strategy: BuildStrategy | None = None,
        exec_strategy: ExecutionStrategy | None = None,
        share_vars_from: Any = None,
        places: Any = None,
    ) -> CompiledProgram:
        """On one device there is one copy of each variable, so all programs of a scope share it."""
        _check(build_strategy, exec_strategy)
        if isinstance(places, (list, tuple)):
            require_one(len(places), "places", "Give one place.")
        self._takes_every_device = places is None
        return self

    def on_one_device(self, place: Any, feed: Any) -> tuple[Any, Any]:
        """The program and the feed that a plain executor takes."""
        if self._takes_every_device and isinstance(place, paddle.CUDAPlace):
            require_one(get_cuda_device_count(), "GPUs", "Choose one, as with CUDA_VISIBLE_DEVICES=0.")
        elif self._takes_every_device:
            require_one(int(os.environ.get("CPU_NUM", "1")), "CPU places", "Set CPU_NUM=1.")
        if isinstance(feed, (list, tuple)):
            require_one(len(feed), "feeds at once", "Give one dict.")
            (feed,) = feed
        return self._program, feed


def program_of(program: Any) -> Any:
    if isinstance(program, CompiledProgram):
        return program._program
    return default_main_program() if program is None else program


def require_one(count: int, things: str, advice: str) -> None:
    """With more, 1.x took a batch for each device, so one device would train something else."""
    if count > 1:
        raise NotImplementedError(f"running on {count} {things} is not covered, only on one\n  {advice}")


def _check(build: BuildStrategy | None, execution: ExecutionStrategy | None) -> None:
    if build is not None:
        require_one(build.num_trainers, "trainers", "Leave num_trainers at 1.")
        if build.gradient_scale_strategy is _GradientScale.Customized:
            raise NotImplementedError("GradientScaleStrategy.Customized is not covered. Scale the loss.")
    if execution is not None and execution.num_iteration_per_run != 1:
        raise NotImplementedError("num_iteration_per_run is not covered. Call run once for each step.")


refuse_others(__name__)
