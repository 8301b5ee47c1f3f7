"""Catching a script's first training step, on a machine that may have no GPU."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import paddle
from paddle.base.executor import Executor

from headrace.paddle.device.programs import trains


class _NoGpu:
    def __new__(cls, *_: Any) -> Any:
        return paddle.CPUPlace()


def stop_at_first_step(stop: Callable[[dict[str, Any]], NoReturn]) -> None:
    """`stop` gets `plan`'s arguments, in place of the step. Earlier programs run, on the CPU."""
    run, start, set_device = Executor.run, Executor.__init__, paddle.set_device
    precision, signature = None, inspect.signature(paddle.amp.auto_cast)

    @contextlib.contextmanager
    def auto_cast(*args: Any, **kwargs: Any) -> Iterator[None]:
        """Paddle refuses to build most half graphs for a CPU, so the plan applies the rules instead."""
        nonlocal precision
        given = signature.bind(*args, **kwargs)
        given.apply_defaults()
        if given.arguments["enable"] and given.arguments["level"] != "O0":
            precision = given.arguments["dtype"]
        yield

    def run_unless_it_trains(
        self: Any, program: Any = None, feed: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        plain = paddle.static.default_main_program() if program is None else program
        plain = plain._program if isinstance(plain, paddle.static.CompiledProgram) else plain
        if trains(plain):
            batch = (feed[0] if isinstance(feed, (list, tuple)) else feed) or {}
            stop({"model": plain, "batch": batch, "precision": precision})
        return run(self, program, feed, *args, **kwargs)

    paddle.amp.auto_cast = auto_cast
    Executor.run = run_unless_it_trains
    Executor.__init__ = lambda self, place=None: start(self, paddle.CPUPlace())
    paddle.set_device = paddle.device.set_device = lambda device: set_device("cpu")
    paddle.CUDAPlace = paddle.base.CUDAPlace = _NoGpu
    paddle.static.cuda_places = lambda device_ids=None: [paddle.CPUPlace()]
