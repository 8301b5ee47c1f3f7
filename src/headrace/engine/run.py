"""One epoch: starts its stations, delivers from the last, and owns their shutdown."""

from __future__ import annotations

import atexit
import itertools
import os
import threading
import time
from collections import deque
from collections.abc import Generator
from typing import Any

from headrace.core.sizes import MiB
from headrace.engine.budget import Cancelled
from headrace.engine.buffers import return_freed_memory
from headrace.engine.failures import Ledger
from headrace.engine.feeder import ENDED_EARLY, relay
from headrace.engine.handoff import Courier, Handoff
from headrace.engine.layout import Layout, Plan, Upstream
from headrace.engine.queue import JobQueue
from headrace.engine.resources import Resources
from headrace.engine.settings import Settings
from headrace.engine.state import Place
from headrace.engine.stats import Meter
from headrace.plan.laps import EpochPart, Item, RankPass

# How long closing waits for threads to finish the sample in hand.
_JOIN_SECONDS = 2.0
_FEEDER_SECONDS = 10.0
_WORTH_TRIMMING = 16 * MiB

_running: set[Run] = set()


class Run:
    def __init__(
        self,
        plan: Plan,
        place: Place,
        settings: Settings,
        resources: Resources,
        handoff: Handoff | None = None,
        counted: bool = True,
        upstream: Upstream | None = None,
    ) -> None:
        """A run that is not `counted` leaves no trace in the loader's figures."""
        if resources.closed:
            raise RuntimeError("this loader is closed")
        self._settings = settings
        self._pool = resources.pool
        self._plan = plan
        self._resources = resources
        self._start = place
        self._replays = bool(plan.sections)
        if upstream:
            self._meter, self._ledger = upstream.meter, upstream.ledger
        else:
            self._meter = resources.meter if counted else Meter()
            history = resources.failures if counted else deque()
            self._ledger = Ledger(place.epoch, settings.max_failures, place.failures, history)
        self._courier = Courier(handoff, plan.last_step, plan.padding_mark)
        self._inner: Run | None = None
        self._layout = Layout(plan, place, settings, resources, self._meter, self._ledger, self._courier)
        if upstream:
            self._layout.lay_upstream(upstream)
        elif plan.stints:
            self._layout.lay_last(self._upstream_items)
        else:
            self._layout.lay_all()
        self._stations = self._layout.stations
        # The run that it feeds closes it, and keeps the time.
        self._is_upstream = upstream is not None
        if not upstream:
            resources.runs.add(self)
        self._outputs = self._stations[-1].outputs()
        self._process = os.getpid()
        # Position and failures, as one value: a signal handler may read it at any moment.
        self._mark = place.position, place.failures
        self.started = self.closed = self.completed = False

    @property
    def place(self) -> Place:
        return Place(self._start.epoch, *self._mark)

    @property
    def stints(self) -> tuple[EpochPart, ...]:
        """For a stream with `steps=`."""
        stints = self._plan.stints
        return stints and (*stints[:-1], stints[-1]._replace(done=self._mark[0]))

    @property
    def failures(self) -> int:
        return self._ledger.count

    def next(self) -> Any:
        """The next batch. Raises StopIteration at the end; any exception closes the run."""
        try:
            if not self.started:
                self.begin()
            _, end, batch = next(self._outputs)
        except StopIteration:
            self.close(wait=True)
            if self._ledger.recorded and not self._mark[0]:
                error = self._ledger.too_many("no sample was left after those that failed")
                raise error from error.__cause__
            self.completed = True
            raise
        except BaseException:
            self.close(wait=False)
            raise
        # A replay counts its failures again from the start.
        self._mark = (self._mark[0] + 1, 0) if self._replays else (end, self._ledger.count)
        return batch

    def close(self, wait: bool) -> None:
        if os.getpid() != self._process:
            return
        if not self.closed:
            self.closed = True
            self._shut_down()
        if wait:
            deadline = time.monotonic() + _JOIN_SECONDS
            for thread in self._threads():
                if thread is not threading.current_thread():
                    thread.join(max(deadline - time.monotonic(), 0))

    @property
    def has_threads(self) -> bool:
        return any(thread.is_alive() for thread in self._threads())

    def _threads(self) -> list[threading.Thread]:
        own = [thread for station in self._stations for thread in list(station.threads.values())]
        return own + (self._inner._threads() if self._inner else [])

    def _upstream_items(self, rank_pass: RankPass, into: JobQueue) -> Generator[Item, None, None]:
        """The stations before the last start anew for each pass that a rank makes over a stream."""
        upstream, start = Upstream(rank_pass, into, self._meter, self._ledger), Place(self._start.epoch)
        inner = self._inner = Run(self._plan, start, self._settings, self._resources, None, False, upstream)
        try:
            if self.closed:
                raise Cancelled
            inner.begin()
            yield from relay(inner._outputs)
            if self.closed:  # which ends the outputs as if the pass were over
                raise Cancelled
        finally:
            inner.close(wait=False)

    def begin(self) -> None:
        """Start the workers. The first `next` does so too."""
        self.started = True
        # An abandoned epoch's generator may share a file with the one that is about to start.
        for run in list(_running):
            first = run._stations[0]
            feeder = first.threads.get(first.feeder) if first.feeder else None
            if run.closed and run._pool is self._pool and feeder and feeder is not threading.current_thread():
                feeder.join(min(self._settings.timeout or _FEEDER_SECONDS, _FEEDER_SECONDS))
        if not self._is_upstream:
            self._meter.epoch_began()
        _running.difference_update([run for run in list(_running) if run.closed and not run.has_threads])
        _running.add(self)
        with self._pool.budget.lock:
            if self.closed:  # from another thread, which has found nothing to undo
                raise Cancelled
            self._pool.budget.tenants += [station.queue for station in self._stations]
        for station in self._stations:
            station.start()
        if self._layout.to_discard:
            self._discard(self._layout.to_discard)

    def _discard(self, count: int) -> None:
        meter = self._meter
        delivered = meter.batches, meter.samples
        if sum(1 for _ in itertools.islice(self._outputs, count)) < count:
            raise ValueError(ENDED_EARLY)
        meter.batches, meter.samples = delivered

    def _close_queues(self) -> None:
        tenants = self._pool.budget.tenants
        for station in self._stations:
            station.queue.close()
            if station.queue in tenants:
                tenants.remove(station.queue)
        for account in self._layout.accounts:
            account.close()

    def _shut_down(self) -> None:
        self._pool.budget.soon(self._close_queues)
        if self._inner:
            self._inner.close(wait=False)
        if self.started and not self._is_upstream:
            self._meter.epoch_ended()
        for station in self._stations:
            if station.crew and not station.crew.lasting:
                station.crew.dismiss()
        self._courier.close()
        if self._pool.peak > _WORTH_TRIMMING:
            return_freed_memory()
        generators: list[Any] = [self._outputs]
        if self._settings.inline:
            generators += [station.feeder for station in self._stations if station.feeder]
        for generator in generators:
            try:
                generator.close()
            except (ValueError, Cancelled):
                continue  # it is running, and ends by itself now that its queue is closed


@atexit.register
def _close_all() -> None:
    """A thread that is inside a C library while the interpreter shuts down can abort the process."""
    runs = list(_running)
    for wait in (False, True):
        for run in runs:
            run.close(wait)
