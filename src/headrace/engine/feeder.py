"""The sequential part of a stream: reads its items one by one, and puts them in a queue."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from time import perf_counter
from typing import Any

from headrace.core.context import SampleContext, active
from headrace.core.errors import add_note
from headrace.core.footprint import weigh
from headrace.engine.budget import Cancelled
from headrace.engine.failures import Limit, stack_of
from headrace.engine.queue import JobQueue
from headrace.engine.stats import Meter
from headrace.engine.window import Item, ShuffleWindow
from headrace.plan.stream import Section, StreamContext, start_pass

ENDED_EARLY = "the stream ended before the place in the loaded state: it no longer yields what it did then"


class Reader:
    """One pass over the user's generator."""

    def __init__(self, make_iterator: Callable[..., Iterable[Any]], seed: int, epoch: int, meter: Meter):
        self._make_iterator = make_iterator
        self.context = SampleContext(seed, epoch)
        self._seconds = meter.stage_seconds
        # The number of the item that the generator is working on, if it is.
        self.reading: int | None = None

    def note(self, error: BaseException, number: int) -> BaseException:
        add_note(error, f"headrace: the stream failed at item {number}, in epoch {self.context.epoch}")
        return error

    def items(self) -> Generator[Item, None, None]:
        context, seconds, end = self.context, self._seconds, object()
        iterator: Iterator[Any] | None = None
        try:
            for number in itertools.count():
                outer, active.context = active.context, context
                self.reading, began = number, perf_counter()
                try:
                    if iterator is None:
                        start = StreamContext(context.epoch, rank=0, world_size=1, rng=context.rng())
                        iterator = start_pass(self._make_iterator, start)
                    value = next(iterator, end)
                except Exception as error:
                    self.note(error, number)
                    raise
                finally:
                    self.reading, active.context = None, outer
                    seconds["generator"] += perf_counter() - began
                if value is end:
                    return
                yield number, *weigh(value)
        finally:
            if isinstance(iterator, Generator):
                iterator.close()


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
        window: ShuffleWindow | None,
        skip: int,
    ) -> None:
        self._queue = queue
        self._section = section
        self._reader = reader
        self._generators = [window.shuffle(items), items] if window else [items]
        self._items = self._generators[0]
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
        for generator in self._generators:
            generator.close()

    def activity(self) -> object:
        reader = self._reader
        return (reader.reading, reader.context.pulses) if reader and reader.reading is not None else None

    def give_up(self, thread: threading.Thread, limit: Limit) -> bool:
        if self._reader is None or (number := self._reader.reading) is None:
            return False
        self._queue.end(self._reader.note(limit.error(stack_of(thread)), number))
        return True
