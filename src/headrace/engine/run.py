"""One epoch: builds the stations for a plan, and owns their shutdown."""

from __future__ import annotations

import _thread
import atexit
import itertools
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from headrace.core.keys import derive
from headrace.engine.budget import Account, Cancelled
from headrace.engine.buffers import Pool
from headrace.engine.failures import Failure, Ledger
from headrace.engine.feeder import Feeder, Reader, relay
from headrace.engine.handoff import Courier, Handoff
from headrace.engine.pace import Pace
from headrace.engine.queue import JobQueue
from headrace.engine.settings import Settings
from headrace.engine.state import Place
from headrace.engine.station import Station
from headrace.engine.stats import Meter
from headrace.engine.window import ShuffleWindow
from headrace.plan.nodes import EpochKey, Node
from headrace.plan.schedule import Schedule
from headrace.plan.stream import Section

Origin = Node | Callable[..., Iterable[Any]]

# What a stream's shuffle windows, and its stations before the last, may keep from the last.
_WINDOWS_SHARE, _EARLIER_SHARE = 1 / 4, 1 / 8
# How long closing waits for threads to finish the sample in hand.
_JOIN_SECONDS = 2.0

_running: set[Run] = set()


class Run:
    def __init__(
        self,
        origin: Origin,
        sections: list[Section],
        place: Place,
        settings: Settings,
        pool: Pool,
        meter: Meter,
        history: deque[Failure],
        handoff: Handoff | None,
    ) -> None:
        self._settings = settings
        self._pool = pool
        self._meter = meter
        self._start = place
        self._replays = bool(sections)
        self._ledger = Ledger(place.epoch, settings.max_failures, place.failures, history)
        self._courier = Courier(handoff)
        self._stations: list[Station] = []
        self._window_accounts: list[Account] = []
        self._to_discard = 0
        self._build(origin, sections)
        self._outputs = self._stations[-1].outputs()
        self._process = os.getpid()
        # Position and failures, as one value: a signal handler may read it at any moment.
        self._mark = place.position, place.failures
        self.started = self.closed = self.completed = False

    @property
    def place(self) -> Place:
        return Place(self._start.epoch, *self._mark)

    def next(self) -> Any:
        """The next batch. Raises StopIteration at the end; any exception closes the run."""
        try:
            if not self.started:
                self._begin()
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
            lock = self._pool.budget.lock
            # The garbage collector or a signal handler can call this in a thread that holds the lock.
            if lock.acquire(timeout=0.2):
                lock.release()
                self._shut_down()
            else:
                _thread.start_new_thread(self._shut_down, ())
        if wait:
            deadline = time.monotonic() + _JOIN_SECONDS
            for thread in self._threads():
                if thread is not threading.current_thread():
                    thread.join(max(deadline - time.monotonic(), 0))

    @property
    def has_threads(self) -> bool:
        return any(thread.is_alive() for thread in self._threads())

    def _threads(self) -> list[threading.Thread]:
        return [thread for station in self._stations for thread in list(station.threads.values())]

    def _begin(self) -> None:
        self.started = True
        self._meter.epoch_began()
        _running.difference_update([run for run in list(_running) if run.closed and not run.has_threads])
        _running.add(self)
        with self._pool.budget.lock:
            self._pool.budget.tenants += [station.queue for station in self._stations]
        for station in self._stations:
            station.start()
        meter = self._meter
        delivered = meter.batches, meter.samples
        deque(itertools.islice(self._outputs, self._to_discard), maxlen=0)
        meter.batches, meter.samples = delivered

    def _shut_down(self) -> None:
        if not self.started:
            return
        budget = self._pool.budget
        with budget.lock:
            for station in self._stations:
                station.queue.close()
                if station.queue in budget.tenants:
                    budget.tenants.remove(station.queue)
            for account in self._window_accounts:
                account.close()
        self._meter.epoch_ended()
        self._courier.close()
        generators: list[Any] = [self._outputs]
        if self._settings.inline:
            generators += [station.feeder for station in self._stations if station.feeder]
        for generator in generators:
            try:
                generator.close()
            except (ValueError, Cancelled):
                continue  # it is running, and ends by itself now that its queue is closed

    def _build(self, origin: Origin, sections: list[Section]) -> None:
        settings, limit, place = self._settings, self._pool.budget.limit, self._start
        count = len(sections) + isinstance(origin, Node)
        windows = sum(section.window is not None for section in sections)
        kept = _WINDOWS_SHARE * bool(windows)
        name: Callable[[int], str] = "item {} of the stream".format

        def add_station(schedule: Schedule | None) -> Station:
            last = len(self._stations) == count - 1
            ceiling = limit - int(limit * (kept + _EARLIER_SHARE * (last and count > 1)))
            if not last:
                share = int(limit * _EARLIER_SHARE / (count - 1))
            else:
                share = ceiling if ceiling < limit else sys.maxsize
            pace = Pace(max(settings.workers, 1), limit, share)
            queue = JobQueue(self._pool, settings, pace, ceiling, name, schedule)
            if self._stations:
                self._stations[-1].queue.downstream = queue
            self._stations.append(Station(queue, self._meter, self._ledger, self._courier if last else None))
            return self._stations[-1]

        if isinstance(origin, Node):
            schedule = Schedule(
                origin, EpochKey(settings.seed, place.epoch), 0 if sections else place.position
            )
            name = schedule.describe
            add_station(schedule)
        for section in sections:
            reader, items = None, None
            if self._stations:
                items = relay(self._stations[-1].outputs())
            elif not isinstance(origin, Node):
                reader = Reader(origin, settings.seed, place.epoch, self._meter)
                items = reader.items()
            assert items is not None
            station = add_station(None)
            window = self._window(section, station.queue, int(limit * kept / max(windows, 1)), name)
            skip = self._plan_replay(section) if len(self._stations) == count else 0
            station.feeder = Feeder(station.queue, section, items, reader, window, skip)

    def _window(
        self, section: Section, queue: JobQueue, share: int, name: Callable[[int], str]
    ) -> ShuffleWindow | None:
        if (window := section.window) is None:
            return None
        key = derive(EpochKey(self._settings.seed, self._start.epoch).for_stage(window.seed), window.number)
        self._window_accounts.append(Account(self._pool, queue, 1 << 62, share))
        return ShuffleWindow(window.size, key, self._window_accounts[-1], name)

    def _plan_replay(self, last: Section) -> int:
        """How many inputs the last section can skip unprocessed. If none, its results are discarded."""
        if last.filters or (last.stages and self._settings.on_error != "raise"):
            self._to_discard = self._start.position
            return 0
        return self._start.position * (last.batching.size if last.batching else 1)


@atexit.register
def _close_all() -> None:
    """A thread that is inside a C library while the interpreter shuts down can abort the process."""
    runs = list(_running)
    for wait in (False, True):
        for run in runs:
            run.close(wait)
