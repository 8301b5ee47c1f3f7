"""Samples that failed: how they are recorded, counted and raised."""

from __future__ import annotations

import gc
import sys
import threading
import traceback
from collections import deque
from dataclasses import dataclass, field
from types import FrameType

from headrace.core.errors import TooManyFailures, add_note, log, printable
from headrace.engine.schedule.task import Fault

KEPT_FAILURES = 1000
_LOGGED_PER_EPOCH = 5


@dataclass(frozen=True)
class Failure:
    """A sample that was dropped or replaced."""

    sample: str  # its index, list file, line and path, as far as they are known
    index: int | None  # in its source; for a stream, the item's number
    stage: str
    epoch: int
    error: BaseException
    traceback: str = field(repr=False)

    def __str__(self) -> str:
        return f"{self.stage} failed on {self.sample}: {type(self.error).__name__}: {printable(self.error)}"


@dataclass
class PlacedFault:
    """A fault, with the sample that it belongs to."""

    fault: Fault
    slot: int
    sample: str
    attempt: int = 0
    index: int | None = None

    def to_raise(self, epoch: int) -> BaseException:
        add_note(self.fault.error, f"headrace: {self.fault.stage} failed on {self.sample}, in epoch {epoch}")
        return self.fault.error


class FailureLog:
    """Counts one epoch's failures against `max_failures`, in the order of their samples."""

    def __init__(self, epoch: int, limit: int, count: int, history: deque[Failure]) -> None:
        self.epoch = epoch
        self.count = self._count_at_start = count
        self._limit = limit
        self._history = history
        self._first: Failure | None = None

    @property
    def recorded(self) -> int:
        return self.count - self._count_at_start

    def record(self, placed: PlacedFault) -> None:
        fault = placed.fault
        text = "".join(traceback.format_exception(fault.error))
        failure = Failure(placed.sample, placed.index, fault.stage, self.epoch, fault.error, text)
        _forget_frames(fault.error)
        self._history.append(failure)
        self._first = self._first or failure
        self.count += 1
        if self.recorded <= _LOGGED_PER_EPOCH:
            more = "; see loader.failures for any more" if self.recorded == _LOGGED_PER_EPOCH else ""
            log.warning("headrace: left out a sample: %s%s", failure, more)
        if self.count > self._limit:
            raise self.too_many(f"more than max_failures={self._limit} samples failed")

    def too_many(self, what: str) -> TooManyFailures:
        assert self._first is not None
        error = TooManyFailures(f"{what} in epoch {self.epoch}. The first: {self._first}")
        error.__cause__ = self._first.error
        add_note(error, f"headrace: the first failure's traceback:\n{self._first.traceback.rstrip()}")
        return error


def _forget_frames(error: BaseException | None) -> None:
    """Frames keep their locals alive, and with them whole batches."""
    seen: set[int] = set()
    pending = [error]
    while pending:
        error = pending.pop()
        if error is not None and id(error) not in seen:
            seen.add(id(error))
            error.__traceback__ = None
            pending += [error.__cause__, error.__context__]


class WorkerDied(RuntimeError):
    """Worker processes ended again and again on the same sample."""


class LoaderTimeout(TimeoutError, RuntimeError):
    """A RuntimeError, as torch's DataLoader raises."""


@dataclass(frozen=True)
class Limit:
    """A time limit that has run out."""

    seconds: float
    on_batch: bool = False

    def error(self, stack: str) -> TimeoutError:
        if self.on_batch:
            return LoaderTimeout(
                f"DataLoader timed out after {self.seconds:g} seconds. The worker is at:\n{stack}"
            )
        return TimeoutError(
            f"no result within the timeout of {self.seconds:g} seconds. If that is normal for this data, "
            f"raise it. The worker is at:\n{stack}"
        )


def current_frames() -> dict[int, FrameType]:
    """The other threads', with their callers' frame objects made already, so that `f_back` makes none.

    Before Python 3.12, making one can start a collection, which deadlocks or lets that thread free the frame.
    """
    collecting = gc.isenabled()
    gc.disable()
    try:
        frames = sys._current_frames()
        del frames[threading.get_ident()]  # this frame would form a cycle that keeps the others' locals alive
        for innermost in frames.values():
            frame: FrameType | None = innermost
            while frame:
                frame = frame.f_back
        return frames
    finally:
        if collecting:
            gc.enable()


def stack_of(thread: threading.Thread) -> str:
    frame = current_frames().get(thread.ident or 0)
    return "".join(traceback.format_stack(frame)).rstrip() if frame else "  (it has just moved on)"
