"""Learning rates that the program computes from a count of its steps, which checkpoints keep."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import paddle
from paddle.optimizer import lr

from headrace.paddle.fluid.framework import Variable, default_main_program
from headrace.paddle.fluid.layers.arithmetic import ceil, cos, elementwise_max, elementwise_min, exp, floor
from headrace.paddle.fluid.layers.tensor import assign, cast, create_global_var, fill_constant
from headrace.paddle.fluid.mode import Arguments, static
from headrace.paddle.fluid.names import refuse_others

__all__ = [
    "_decay_step_counter",
    "autoincreased_step_counter",
    "cosine_decay",
    "exponential_decay",
    "inverse_time_decay",
    "linear_lr_warmup",
    "natural_exp_decay",
    "noam_decay",
    "piecewise_decay",
    "polynomial_decay",
]

autoincreased_step_counter = static(lr.autoincreased_step_counter)


def _decay_step_counter(begin: int = 0) -> Any:
    return cast(autoincreased_step_counter("@LR_DECAY_COUNTER@", begin), "float32")


def _schedule(function: Callable[Arguments, Any]) -> Callable[Arguments, Any]:
    """Marks its operators, so that a test program leaves them out and counts no step."""

    @functools.wraps(function)
    def marked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Any:
        with default_main_program()._lr_schedule_guard():
            return function(*args, **kwargs)

    return marked


def _number(value: Any) -> Any:
    return value if isinstance(value, Variable) else fill_constant([1], "float32", float(value))


def _periods(steps: int, whole: bool) -> Any:
    periods = _decay_step_counter() / _number(steps)
    return floor(periods) if whole else periods


def _named(name: str, rate: Any) -> Any:
    """Programs look these up in the scope to print them."""
    return assign(rate, create_global_var([1], 0.0, "float32", persistable=True, name=name))


@_schedule
def exponential_decay(
    learning_rate: Any, decay_steps: int, decay_rate: float, staircase: bool = False
) -> Any:
    return learning_rate * _number(decay_rate) ** _periods(decay_steps, staircase)


@_schedule
def natural_exp_decay(
    learning_rate: Any, decay_steps: int, decay_rate: float, staircase: bool = False
) -> Any:
    return learning_rate * exp(-decay_rate * _periods(decay_steps, staircase))


@_schedule
def inverse_time_decay(
    learning_rate: Any, decay_steps: int, decay_rate: float, staircase: bool = False
) -> Any:
    return _number(learning_rate) / (1 + decay_rate * _periods(decay_steps, staircase))


@_schedule
def polynomial_decay(
    learning_rate: Any,
    decay_steps: int,
    end_learning_rate: float = 0.0001,
    power: float = 1.0,
    cycle: bool = False,
) -> Any:
    periods, one = _periods(decay_steps, False), _number(1)
    done = periods / elementwise_max(ceil(periods), one) if cycle else elementwise_min(periods, one)
    return (learning_rate - end_learning_rate) * (1 - done) ** power + end_learning_rate


@_schedule
def cosine_decay(learning_rate: Any, step_each_epoch: int, epochs: int) -> Any:
    return learning_rate * 0.5 * (cos(_periods(step_each_epoch, True) * (math.pi / epochs)) + 1)


@_schedule
def noam_decay(d_model: int, warmup_steps: int, learning_rate: Any = 1.0) -> Any:
    step = _decay_step_counter(1)
    return learning_rate * d_model**-0.5 * elementwise_min(step**-0.5, warmup_steps**-1.5 * step)


@_schedule
def piecewise_decay(boundaries: Sequence[int], values: Sequence[float]) -> Any:
    if len(values) != len(boundaries) + 1:
        raise ValueError(f"piecewise_decay needs {len(boundaries) + 1} values, one more than its boundaries")
    step, rate = _decay_step_counter(), _number(values[-1])
    for boundary, value in reversed(list(zip(boundaries, values, strict=False))):
        rate = paddle.where(step < _number(boundary), _number(value), rate)
    return _named("learning_rate", rate)


@_schedule
def linear_lr_warmup(learning_rate: Any, warmup_steps: int, start_lr: float, end_lr: float) -> Any:
    step, steps = _decay_step_counter(), _number(warmup_steps)
    rising = start_lr + (end_lr - start_lr) * (step / steps)
    return _named("learning_rate_warmup", paddle.where(step < steps, rising, _number(learning_rate)))


refuse_others(__name__)
