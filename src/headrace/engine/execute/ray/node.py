"""What a Ray worker does: one task's samples, through their stages."""

from __future__ import annotations

import contextlib
import faulthandler
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from concurrent.futures import Future
from time import perf_counter, process_time
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from headrace.core.context import PassName
from headrace.core.errors import add_note
from headrace.engine.execute import pickling
from headrace.engine.execute.code import Code
from headrace.engine.execute.context import SLOT, Keyed, TaskContext
from headrace.engine.execute.loop import run_task
from headrace.engine.execute.shipment import unload
from headrace.engine.memory.buffers import SMALLEST_POOLED
from headrace.engine.schedule.failures import Limit
from headrace.engine.schedule.task import Fault, Figures, Task
from headrace.io.urls import url_in

# How long a sample that is past its timeout may stay deaf to signals, before its process is ended.
GRACE_SECONDS = 5.0
_KEPT_CODE, _FILES_AHEAD = 8, 32
NEEDS_THE_CODE = (
    "headrace: every node needs this version of headrace, and what the maps import. "
    'Send your own modules with ray.init(runtime_env={"working_dir": "."}).'
)

_loaded: dict[str, tuple[Code, Keyed]] = {}


class Request(NamedTuple):
    task: Task
    seed: int
    epoch: int
    pass_name: PassName | None
    timeout: float | None


class Reply(NamedTuple):
    # Each sample's outline and its large arrays, which Ray moves without pickling them.
    samples: list[tuple[bytes, list[NDArray[Any]]]]
    fault: tuple[bytes, str, str, bool] | None
    figures: Figures


class _NodeContext(TaskContext):
    is_interruptible = True  # Ray cancels a task with KeyboardInterrupt

    def __init__(self, request: Request) -> None:
        super().__init__(request.seed, request.epoch, request.pass_name)
        self._urls = dict(enumerate(map(url_in, request.task.inputs), request.task.start))
        self.storage, self.fetches = self, dict[int, Future[Any]]()

    def head(self, url: str) -> Any:
        from headrace.io import objects

        if url != self._urls.get(own := self.progress[SLOT]):
            return None
        for slot in range(own, own + _FILES_AHEAD):
            if (coming := self._urls.get(slot)) and slot not in self.fetches:
                self.fetches[slot] = objects.start(objects.head(coming))
        return self.fetches.pop(own).result()

    def stamp(self, url: str) -> Any:
        return NotImplemented


def serve(name: str, shipped: list[Any], pickled_request: bytes) -> Reply:
    import ray

    try:
        if name not in _loaded:
            _loaded[name] = (code := unload(ray.get(shipped[0]))), code.keyed()
        (code, keyed), request = _loaded[name], pickling.load_code(pickled_request)
    except Exception as error:
        add_note(error, NEEDS_THE_CODE)
        return Reply(
            [], pickling.dump_fault(Fault(error, "starting on the Ray worker", True), False), Figures()
        )
    for old in list(_loaded)[:-_KEPT_CODE]:
        del _loaded[old]
    context, began, cpu = _NodeContext(request), perf_counter(), process_time()
    context.keyed = keyed
    try:
        with _time_limit(request.timeout, request.task.seconds):
            result = run_task(code.unpack(request.task), context)
    finally:
        for fetch in context.fetches.values():
            fetch.cancel()
    samples, fault = [], result.fault
    try:
        for sample in result.samples:
            samples.append(_pack(sample))
    except Exception as error:
        fault = Fault(error, "sending it from the Ray worker")
    result.figures.seconds, result.figures.cpu_seconds = perf_counter() - began, process_time() - cpu
    return Reply(samples, pickling.dump_fault(fault, forked=False), result.figures)


def _pack(sample: Any) -> tuple[bytes, list[NDArray[Any]]]:
    arrays: list[NDArray[Any]] = []

    def share(array: NDArray[Any]) -> pickling.Location | None:
        if array.nbytes < SMALLEST_POOLED:
            return None
        arrays.append(np.ascontiguousarray(array))
        return len(arrays) - 1, 0, array.shape, array.dtype.str

    return pickling.dump_result(sample, share, forked=False), arrays


@contextlib.contextmanager
def _time_limit(timeout: float | None, task_seconds: float) -> Iterator[None]:
    """No sample starts after `task_seconds`, so one that runs past both has had its whole timeout."""
    if (
        timeout is None
        or sys.platform == "win32"
        or threading.current_thread() is not threading.main_thread()
    ):
        yield
        return

    def expire(number: int, frame: Any) -> None:
        raise Limit(timeout).error("".join(traceback.format_stack(frame)).rstrip())

    faulthandler.dump_traceback_later(task_seconds + timeout + GRACE_SECONDS, exit=True, file=2)
    before = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, task_seconds + timeout, timeout)  # again, if a map swallows it
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
        faulthandler.cancel_dump_traceback_later()
