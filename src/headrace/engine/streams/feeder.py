"""Takes a stream's items one by one, and offers them to a scheduler as work."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator
from contextlib import closing
from time import perf_counter

from headrace.core.context import Cancelled
from headrace.core.footprint import weigh
from headrace.engine.memory.budget import DoesNotFit
from headrace.engine.memory.signal import Signal
from headrace.engine.schedule.failures import Limit, stack_of
from headrace.engine.schedule.overflow import overflow
from headrace.engine.schedule.scheduler import Scheduler
from headrace.engine.streams.reader import Reader
from headrace.plan.laps import Item, number_at
from headrace.plan.marks import Skip, Trail
from headrace.plan.schedule import Planner, Work
from headrace.plan.stream import Section

ENDED_EARLY = "the stream ended before the place in the loaded state: it no longer yields what it did then"
# Small items are paid for several at a time, which is quicker.
_PREPAYMENT = 4096
# Without a thread of its own, it reads for this long before the maps get their turn.
_TURN_SECONDS = 0.001

Items = Generator[Item, None, None]


def skipping(items: Items, skip: Skip) -> Items:
    with closing(items):
        for item in items:
            if skip.left:
                skip.left -= 1
            else:
                yield item
            del item


def unpacked(results: Items, samples: int, lists: int, trail: Trail | None) -> Items:
    """The samples in each result, numbered anew. It starts after that many of either."""
    with closing(results):
        for position, several, _ in results:
            for sample in several:
                yield position - number_at(position) + samples, *weigh(sample)
                samples += 1
            lists += 1
            if trail:
                trail.add(samples, lists)


def checked_for_length(items: Items, skip: Skip, step_size: int) -> Items:
    """Only the last step that was delivered may have been short."""
    yield from items
    if skip.left >= step_size:
        raise ValueError(ENDED_EARLY)


class Feeder(Planner):
    is_complete = False

    def __init__(
        self,
        scheduler: Scheduler,
        section: Section,
        items: Items,
        reader: Reader | None,
        name: Callable[[int], str],
    ) -> None:
        self._scheduler, self._section, self._items, self._reader = scheduler, section, items, reader
        self._name = name
        self._lock, self._taken = scheduler.budget.lock, Signal()
        self._waiting: list[Item] = []
        self._waiting_bytes = self._prepaid = self._offered = 0
        self._has_ended = False

    # For the scheduler, which holds the lock

    def next_work(self, single_samples: int = 1) -> Work | None:
        section, size = self._section, self._section.step_size
        count = min(len(self._waiting), size - self._offered % size if section.ending else single_samples)
        if not count:
            return None
        positions, inputs, sizes = map(list, zip(*self._waiting[:count], strict=True))
        del self._waiting[:count]
        self._offered, self._waiting_bytes = self._offered + count, self._waiting_bytes - sum(sizes)
        self.is_complete = self._has_ended and not self._waiting
        self._taken.notify()
        stages = [section.stages] * count
        return Work(
            inputs, stages, positions, section.ending, sizes=sizes, is_partial=self._offered % size > 0
        )

    def describe(self, position: int) -> str:
        return self._name(position)

    # For the thread that feeds

    def serve(self) -> None:
        try:
            while self.feed(0):
                while self._is_full():
                    with self._lock:
                        if self._scheduler.closed:
                            return
                        self._scheduler.call_worker()
                        ticket = self._taken.ticket() if self._is_full() else None
                    if ticket:
                        self._taken.wait(ticket)
        finally:
            self.close()

    def feed(self, seconds: float = _TURN_SECONDS) -> bool:
        """Read until there is enough, or for that long if it is not 0. Returns whether there is more."""
        deadline, error = perf_counter() + seconds, None
        try:
            for item in self._items:
                self._add(item)
                del item
                if self._is_full() or (seconds and perf_counter() > deadline):
                    return True
        except Cancelled:
            pass
        except BaseException as raised:
            if seconds and not isinstance(raised, Exception):  # an interrupt, in the training loop's thread
                raise
            error = raised
        with self._lock:
            self._end(error)
        return False

    def wake(self) -> None:
        """The lock is held."""
        self._taken.notify()

    def close(self) -> None:
        """Run the generators' clean-up. Only the thread that feeds may call this."""
        self._items.close()

    def _is_full(self) -> bool:
        pace, count = self._scheduler.pace, len(self._waiting)
        return count >= pace.task_size or self._waiting_bytes > pace.run_bytes

    def _add(self, item: Item) -> None:
        scheduler, size = self._scheduler, item[2]
        if size > self._prepaid:
            self._pay(size + min(_PREPAYMENT, scheduler.inbox.ceiling // 256) - self._prepaid, item[0])
        with self._lock:
            if scheduler.closed or self._has_ended:
                raise Cancelled
            self._waiting.append(item)
            self._prepaid, self._waiting_bytes = self._prepaid - size, self._waiting_bytes + size
            count = self._offered + len(self._waiting)
            is_due = count % self._section.step_size == 0 if self._section.ending else not scheduler.jobs
            if is_due or not scheduler.pace.light:
                scheduler.call_worker()

    def _pay(self, size: int, position: int) -> None:
        inbox = self._scheduler.inbox
        with self._lock:
            self._scheduler.call_worker()  # what is waiting may be all that keeps this from being urgent
        try:
            inbox.with_room(size, lambda: inbox.use(size), lambda: True)
        except DoesNotFit as error:
            raise overflow(inbox, f"{self.describe(position)} needs", error.needed, "") from None
        self._prepaid += size

    def _end(self, error: BaseException | None) -> None:
        if not self._has_ended:
            self._has_ended, self.error, self.is_complete = True, error, not self._waiting
            self._scheduler.pace.light = False
            self._scheduler.call_worker()

    # For the watchdog, which holds the lock

    def activity(self) -> object:
        context = self._reader and self._reader.context
        return (context.reading, context.pulses) if context and context.reading is not None else None

    def give_up(self, thread: threading.Thread, limit: Limit) -> bool:
        if self._reader is None or (number := self._reader.context.reading) is None:
            return False
        self._end(self._reader.note(limit.error(stack_of(thread)), number))
        return True
