"""What a Ray worker does: one task's samples, through their stages."""

from __future__ import annotations

import contextlib
import faulthandler
import signal
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from time import perf_counter, process_time
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from headrace.core.context import Head, activated
from headrace.core.errors import add_note
from headrace.core.keys import derive
from headrace.core.nest import Path
from headrace.engine.buffers import SMALLEST_POOLED
from headrace.engine.failures import Limit
from headrace.engine.placement import Placement
from headrace.engine.processes import containment, wire
from headrace.engine.processes.messages import Brief, Problem
from headrace.io import options
from headrace.io.urls import url_in

# A task that has run this long hands back its other samples.
LONGEST_TASK_SECONDS = 1.0
# How long a sample that is past its timeout may stay deaf to signals, before its process is ended.
GRACE_SECONDS = 5.0
_KEPT_BRIEFS, _FILES_AHEAD = 8, 32
NEEDS_THE_CODE = (
    "headrace: every node needs this version of headrace, and what the maps import. "
    'Send your own modules with ray.init(runtime_env={"working_dir": "."}).'
)

_briefs: dict[str, Brief] = {}


class Order(NamedTuple):
    seed: int
    epoch: int
    attempt: int
    inputs: Sequence[Any]
    routes: list[int]
    positions: Sequence[int]
    most_bytes: int
    timeout: float | None


class Packed(NamedTuple):
    """A sample. Ray moves its large arrays without pickling them."""

    outline: bytes
    arrays: list[NDArray[Any]]


class Reply(NamedTuple):
    samples: list[Packed]
    problem: Problem | None
    times: dict[str, float]
    parts: dict[tuple[str, str], float]
    notices: set[str]
    seconds: float
    cpu_seconds: float


class _Expired(BaseException):
    """A user's `except Exception` lets it pass."""


class _NodeSpace(Placement):
    def __init__(self, order: Order) -> None:
        super().__init__(order.seed, order.epoch)
        self.attempt = order.attempt
        self._urls = [url_in(value) for value in order.inputs]
        self.fetches: dict[int, Future[Any]] = {}

    def add_column(self, path: Path, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        raise AssertionError("batches are made by the consumer")

    def read_ahead(self, url: str) -> Head | None:
        if url != self._urls[self.slot]:
            return None
        from headrace.io import objects

        for slot, coming in enumerate(self._urls[self.slot : self.slot + _FILES_AHEAD], self.slot):
            if coming and slot not in self.fetches:
                self.fetches[slot] = objects.start(objects.head(coming))
        head: Head = self.fetches.pop(self.slot).result()
        return head


def run_task(name: str, code: list[Any], pickled_order: bytes) -> Reply:
    try:
        brief, order = _brief_for(name, code[0]), wire.load_in_child(pickled_order)
    except Exception as error:
        add_note(error, NEEDS_THE_CODE)
        problem = Problem(*wire.dump_error(error, forked=False), "starting on the Ray worker", True)
        return Reply([], problem, {}, {}, set(), 0, 0)
    space, began, cpu = _NodeSpace(order), perf_counter(), process_time()
    if order.timeout:
        faulthandler.dump_traceback_later(
            LONGEST_TASK_SECONDS + order.timeout + GRACE_SECONDS, exit=True, file=2
        )
    try:
        with activated(space):
            samples, failure = _load(brief, order, space)
    finally:
        faulthandler.cancel_dump_traceback_later()
        for fetch in space.fetches.values():
            fetch.cancel()
    figures = dict(space.times), dict(space.parts), space.notices
    return Reply(samples, failure, *figures, perf_counter() - began, process_time() - cpu)


def _brief_for(name: str, code: Any) -> Brief:
    if name not in _briefs:
        import ray

        _briefs[name] = wire.load_in_child(ray.get(code))
        if len(_briefs) > _KEPT_BRIEFS:
            del _briefs[next(iter(_briefs))]
    options.adopt(_briefs[name].storage_options)
    return _briefs[name]


def _load(brief: Brief, order: Order, space: _NodeSpace) -> tuple[list[Packed], Problem | None]:
    samples: list[Packed] = []
    total = 0
    space.start_task(batched=False)
    deadline = space.clock + LONGEST_TASK_SECONDS
    for value, route, space.position in zip(order.inputs, order.routes, order.positions, strict=True):
        space.slot, stage = len(samples), None
        try:
            containment.reseed_global_generators(
                derive(space.seed, space.epoch, space.position, space.attempt, 0)
            )
            with _time_limit(order.timeout):
                value, size = space.process(value, brief.routes[route])
            stage = "sending it from the Ray worker"
            samples.append(_pack(value))
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt):  # how Ray cancels a task
                raise
            if isinstance(error, _Expired):
                error = Limit(order.timeout or 0).error(str(error))
            fatal = error is space.fatal_error
            return samples, Problem(*wire.dump_error(error, forked=False), stage or space.stage.name, fatal)
        total += size
        if total >= order.most_bytes or space.clock > deadline:
            break
    return samples, None


def _pack(sample: Any) -> Packed:
    arrays: list[NDArray[Any]] = []

    def share(array: NDArray[Any]) -> wire.Location | None:
        if array.nbytes < SMALLEST_POOLED:
            return None
        arrays.append(np.array(array, order="C"))  # the stage may write to it again for the next sample
        return len(arrays) - 1, 0, array.shape, array.dtype.str

    return Packed(wire.dump_result(sample, share, forked=False), arrays)


@contextlib.contextmanager
def _time_limit(seconds: float | None) -> Iterator[None]:
    if (
        seconds is None
        or sys.platform == "win32"
        or threading.current_thread() is not threading.main_thread()
    ):
        yield
        return

    def expire(number: int, frame: Any) -> None:
        raise _Expired("".join(traceback.format_stack(frame)).rstrip())

    before = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
