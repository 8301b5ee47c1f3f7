"""The sequential part of a stream: takes its items one by one, and puts them in a queue."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Generator, Iterator
from typing import Any

from headrace.core.footprint import weigh
from headrace.engine.budget import Cancelled
from headrace.engine.failures import Limit, stack_of
from headrace.engine.queue import JobQueue
from headrace.engine.reader import Reader
from headrace.plan.laps import Item
from headrace.plan.stream import Section

ENDED_EARLY = "the stream ended before the place in the loaded state: it no longer yields what it did then"


def relay(outputs: Iterator[tuple[int, int, Any]]) -> Generator[Item, None, None]:
    """The previous station's results, as items."""
    for position, _, value in outputs:
        yield position, *weigh(value)


class Feeder:
    def __init__(
        self,
        queue: JobQueue,
        section: Section,
        items: Generator[Item, None, None],
        reader: Reader | None,
        skip: int,
    ) -> None:
        self._queue = queue
        self._section = section
        self._reader = reader
        self._items = items
        self._skip = skip

    def serve(self) -> None:
        try:
            while self.feed_one():
                pass
        finally:
            self.close()

    def feed_one(self) -> bool:
        queue, error = self._queue, None
        try:
            if self._skip:
                self._skip_delivered()
            if item := next(self._items, None):
                with queue.budget.lock:
                    queue.put(self._section, *item)
                return True
        except Cancelled:
            pass
        except BaseException as raised:
            error = raised
        with queue.budget.lock:
            queue.end(error)
        return False

    def _skip_delivered(self) -> None:
        wanted, self._skip = self._skip, 0
        last_batch = self._section.batching.size if self._section.batching else 1
        if sum(1 for _ in itertools.islice(self._items, wanted)) <= wanted - last_batch:
            raise ValueError(ENDED_EARLY)

    def close(self) -> None:
        """Run the generators' clean-up. Only the thread that feeds may call this."""
        self._items.close()

    def activity(self) -> object:
        reader = self._reader
        return (reader.reading, reader.context.pulses) if reader and reader.reading is not None else None

    def give_up(self, thread: threading.Thread, limit: Limit) -> bool:
        if self._reader is None or (number := self._reader.reading) is None:
            return False
        self._queue.end(self._reader.note(limit.error(stack_of(thread)), number))
        return True
