"""Runs a stream's generator, and keeps this rank's part of what it yields."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.context import Cancelled, Context, active
from headrace.core.errors import add_note
from headrace.core.footprint import weigh
from headrace.engine.execute.loop import as_failure, is_interrupt
from headrace.engine.memory.budget import Account
from headrace.engine.schedule.overflow import reading_overflow
from headrace.engine.schedule.scheduler import Scheduler
from headrace.plan.laps import Item, RankPass
from headrace.plan.marks import Skip, Trail
from headrace.plan.stream import Shards, StreamContext, start_pass

# The part of the budget for shards' bytes that are on their way.
READER_SHARE = 1 / 8
# What a reader may hold besides, where its file cannot be read in less.
_SCRATCH_SHARE = 1 / 2
_TOO_LATE = (
    "the stream's function started a loader after it had yielded, when its items were already being divided "
    "among the ranks. Start the loader before the first yield, or pass hr.Stream(fn, sharded=True)."
)


class _ReaderContext(Context):
    def __init__(self, seed: int, epoch: int, account: Account, scheduler: Scheduler) -> None:
        super().__init__(seed, epoch)
        self._account, self._scheduler = account, scheduler
        self.rank_pass = RankPass()
        self.pulses = 0
        self.has_inner_loader = False
        # The number of the item that the generator is working on, if it is.
        self.reading: int | None = None

    def spare_bytes(self, most: int) -> int:
        """It stays set aside until the pass ends."""
        account = self._account
        with account.budget.lock:
            size = min(most, account.ceiling)
            while size > account.used and not account.try_use(size - account.used):
                size //= 2
            return account.used

    @contextmanager
    def scratch(self, size: int, unseen: int = 0, kept: int = 0) -> Iterator[NDArray[np.uint8]]:
        """It counts with the items that wait for a job, which get room once the training loop needs them."""
        inbox, total = self._scheduler.inbox, size + unseen
        if total > (most := min(int(inbox.budget.limit * _SCRATCH_SHARE), inbox.ceiling - inbox.used)):
            raise reading_overflow(total, most, inbox.budget.limit)
        with inbox.budget.lock:
            self._scheduler.call_worker()
        number, self.reading = self.reading, None  # waiting for the training loop is no stall
        inbox.with_room(total, lambda: inbox.use(total), lambda: True)
        self.reading = number
        try:
            yield np.empty(size, np.uint8)
        finally:
            inbox.budget.soon(lambda: inbox.release(total))

    def pulse(self) -> None:
        self.pulses += 1

    def leave_if_unwanted(self) -> None:
        if self._account.closed:
            raise Cancelled


def enclosing_pass() -> RankPass | None:
    """The pass that this thread is making, if it is inside a stream's function."""
    return active.context.rank_pass if isinstance(active.context, _ReaderContext) else None


def note_inner_loader() -> None:
    """A loader that divides its data among the ranks has started. Any stream that it feeds is sharded."""
    if isinstance(active.context, _ReaderContext):
        active.context.has_inner_loader = True


class Reader:
    def __init__(
        self,
        make_iterator: Callable[..., Iterable[Any]],
        sharded: bool | None,
        context: tuple[int, int, Account, Scheduler],
        seconds: dict[str, float],
    ) -> None:
        self._make_iterator, self._sharded, self._seconds = make_iterator, sharded, seconds
        self.context = _ReaderContext(*context)

    def note(self, error: BaseException, number: int) -> BaseException:
        add_note(error, f"headrace: the stream failed at item {number}, in epoch {self.context.epoch}")
        return error

    def items(self, own: RankPass, skip: Skip, trail: Trail | None) -> Generator[Item, None, None]:
        """One pass."""
        context, seconds, end = self.context, self._seconds, object()
        context.rank_pass = RankPass(lap=own.lap) if self._sharded is False else own
        context.attempt, context.generator, context.numbers = own.lap, None, None
        given = StreamContext(context.epoch, own.rank, own.world_size, context.rng())
        iterator: Iterator[Any] | None = None
        source = self._make_iterator
        first = skip.left if isinstance(source, Shards) else 0
        position, stride, copies = own.first_position + first, 1, not isinstance(source, Shards)
        try:
            for number in itertools.count(first):
                outer = active.context
                try:
                    active.context, context.reading, began = context, number, perf_counter()
                    if iterator is None and isinstance(source, Shards):
                        iterator = source.read(given, skip, trail)
                    elif iterator is None:
                        iterator = start_pass(source, given)
                    value = next(iterator, end)
                    is_sharded = context.has_inner_loader if self._sharded is None else self._sharded
                    if not number:
                        stride = 1 if is_sharded else own.world_size
                    elif stride > 1 and is_sharded:
                        raise RuntimeError(_TOO_LATE)
                except (Exception, SystemExit) as error:
                    if is_interrupt(error):
                        raise
                    raise self.note(as_failure(error), number)  # noqa: B904
                finally:
                    context.reading, active.context = None, outer
                seconds["generator"] += perf_counter() - began
                if value is end:
                    return
                if stride == 1 or number % stride == own.rank:
                    if skip.left:
                        skip.left -= 1
                    else:
                        yield position, *weigh(value, copies)
                    position += 1
        finally:
            if isinstance(iterator, Generator):
                iterator.close()
