"""One epoch's work from a place on: starts its sections, delivers from the last, and owns their shutdown."""

from __future__ import annotations

import atexit
import contextlib
import itertools
import os
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from headrace.core.context import Cancelled, PassName
from headrace.core.libc import return_freed_memory
from headrace.core.sizes import MiB
from headrace.engine.output.handoff import Handoff
from headrace.engine.output.output import Output
from headrace.engine.run.layout import Layout, RunPlan
from headrace.engine.run.resources import Resources
from headrace.engine.run.state import Place
from headrace.engine.run.stats import Meter
from headrace.engine.schedule.failures import FailureLog
from headrace.engine.settings import Settings
from headrace.engine.streams.feeder import ENDED_EARLY

# How long closing waits for threads to finish the sample in hand.
_JOIN_SECONDS = 2.0
_FEEDER_SECONDS = 10.0
_WORTH_TRIMMING = 16 * MiB
# How many samples or batches pass before the marks that lie behind them are dropped.
_STEPS_TO_FORGET = 32

# Until they are shut down and their threads have ended.
_runs: set[Run] = set()


class Run:
    def __init__(
        self,
        plan: RunPlan,
        place: Place,
        settings: Settings,
        resources: Resources,
        handoff: Handoff | None = None,
        counted: bool = True,
    ) -> None:
        """A run that is not `counted` leaves no trace in the loader's figures."""
        if resources.closed:
            raise RuntimeError("this loader is closed")
        resources.renew_budget()
        self._settings, self._resources, self._replays = settings, resources, bool(plan.sections)
        self._meter = resources.meter if counted else Meter()
        history = resources.failures if counted else deque()
        self._failures = FailureLog(place.epoch, settings.max_failures, place.failures, history)
        handoff = handoff and handoff.for_pass(plan.share.world_size, plan.batch_size)
        output = Output(handoff, plan.last_step, plan.padding_mark, plan.remainder)
        resources.pool.pins, name = output.pins, secrets.token_urlsafe(6)
        self.layout = Layout(
            plan,
            place,
            settings,
            resources,
            self._meter,
            self._failures,
            output,
            PassName(resources.name, name),
        )
        self._outputs: Iterator[tuple[int, int, Any]] | None = None
        self._ahead: list[tuple[int, int, Any]] = []
        # The place after what `next` last gave.
        self.place = place
        self.closed = self.completed = self._is_shut_down = self._was_interrupted = False
        # Whether anyone can still ask for its batches.
        self.is_held: Callable[[], object] = lambda: True

    def start(self) -> Iterator[tuple[int, int, Any]]:
        """Start the workers. The first `next` does so too."""
        if self._outputs is None:
            self._finish_off_others()
            _runs.add(self)
            self._resources.runs.add(self)
            self._meter.epoch_began(id(self))
            self._outputs = self.layout.start_last().outputs()
            self._discard(self._outputs, self.layout.to_discard)
        return self._outputs

    def has_more(self) -> bool:
        """What it finds is kept for `next`."""
        self._ahead = self._ahead or list(itertools.islice(self.start(), 1))
        return bool(self._ahead)

    def next(self) -> Any:
        """The next batch. Raises StopIteration at the end; any exception closes the run."""
        try:
            if self.place.position % _STEPS_TO_FORGET == 0:
                self.layout.plan.marks_after(self.place.position, self._settings.has_gaps, forgets=True)
            _, end, batch = self._ahead.pop() if self._ahead else next(self._outputs or self.start())
            # A replay counts its failures again from the start.
            epoch, position, _ = self.place
            self.place = (
                Place(epoch, position + 1) if self._replays else Place(epoch, end, self._failures.count)
            )
            return batch
        except StopIteration:
            is_empty = self._failures.recorded and not self.place.position
            self.completed = not is_empty
            self.close(wait=True)
            if is_empty:
                error = self._failures.too_many("no sample was left after those that failed")
                raise error from error.__cause__
            raise
        except BaseException:
            self.closed = self._was_interrupted = True
            self.close(wait=False)
            raise

    def close(self, wait: bool) -> None:
        """It may be called again, and then finishes what an interrupt left undone."""
        if os.getpid() != self._resources.process:
            return
        self._was_interrupted |= self.closed and not self._is_shut_down
        self.closed = self.layout.is_closed = True
        if not self._is_shut_down:
            self._shut_down()
            self._is_shut_down = True
        deadline = time.monotonic() + _JOIN_SECONDS
        for thread in self._threads() if wait else ():
            if thread is not threading.current_thread() and thread.is_alive():
                thread.join(max(deadline - time.monotonic(), 0))

    def _threads(self) -> list[threading.Thread]:
        return [thread for section in self.layout.sections for thread in list(section.threads.values())]

    def _finish_off_others(self) -> None:
        for run in list(_runs):
            if run._resources is self._resources and (run.closed or not run.is_held()):
                run.close(wait=False)
                # An abandoned epoch's generator may share a file with the one that is about to start.
                for section in run.layout.sections:
                    feeder = section.threads.get(section.feeder) if section.feeder else None
                    if feeder and feeder.is_alive() and feeder is not threading.current_thread():
                        feeder.join(min(self._settings.timeout or _FEEDER_SECONDS, _FEEDER_SECONDS))
            if run._is_shut_down and not any(section.has_threads for section in run.layout.sections):
                _runs.discard(run)

    def _discard(self, outputs: Iterator[Any], count: int) -> None:
        meter = self._meter
        delivered = meter.batches, meter.samples
        if sum(1 for _ in itertools.islice(outputs, count)) < count:
            raise ValueError(ENDED_EARLY)
        meter.batches, meter.samples = delivered

    def _close_sections(self) -> None:
        for section in self.layout.sections:
            section.close()
        if self._was_interrupted:
            self._resources.budget.recount()

    def _shut_down(self) -> None:
        self._resources.budget.soon(self._close_sections)
        self._meter.epoch_ended(id(self))
        self._resources.close_passing_workers()
        self.layout.output.close()
        self._ahead = []
        if self._resources.pool.peak > _WORTH_TRIMMING:
            return_freed_memory()
        feeders = [section.feeder for section in self.layout.sections if self._settings.inline]
        for generator in filter(None, [self._outputs, *feeders]):
            # It may be running, and then ends by itself now that its scheduler is closed.
            with contextlib.suppress(ValueError, Cancelled):
                generator.close()  # type: ignore[union-attr]
        if not self._threads():
            _runs.discard(self)


@atexit.register
def _close_all() -> None:
    """A thread that is inside a C library while the interpreter shuts down can abort the process."""
    for wait, run in itertools.product((False, True), list(_runs)):
        run.close(wait)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_runs.clear)
