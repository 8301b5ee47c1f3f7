"""Runs a stream's generator, and keeps this rank's part of what it yields."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from time import perf_counter
from typing import Any

from headrace.core.context import Context, active
from headrace.core.errors import add_note
from headrace.core.footprint import weigh
from headrace.engine.budget import Account, Cancelled
from headrace.engine.stats import Meter
from headrace.plan.laps import Item, RankPass
from headrace.plan.stream import WatchedContext, start_pass

# The part of the budget for remote shards that are on their way.
READER_SHARE = 1 / 8
_TOO_LATE = (
    "the stream's function first read context.rank, or started a loader, after it had yielded, when its "
    "items were already being divided among the ranks. Do that before the first yield."
)


class _ReaderContext(Context):
    def __init__(self, seed: int, epoch: int, account: Account) -> None:
        super().__init__(seed, epoch)
        self._account = account
        self.given: WatchedContext | None = None
        self.rank_pass = RankPass()

    def divides_among_ranks(self) -> None:
        object.__setattr__(self.given, "saw_rank", True)

    def set_aside(self, most: int) -> int:
        account = self._account
        with account.budget.lock:
            size = min(most, account.ceiling)
            while size > account.used and (account.closed or not account.try_reserve(size)):
                size //= 2
            if size > account.used:
                account.use(size - account.used)
            return account.used

    def leave_if_unwanted(self) -> None:
        if self._account.closed:
            raise Cancelled


def enclosing_pass() -> RankPass | None:
    """The pass that this thread is making, if it is inside a stream's function."""
    return active.context.rank_pass if isinstance(active.context, _ReaderContext) else None


class Reader:
    def __init__(
        self,
        make_iterator: Callable[..., Iterable[Any]],
        seed: int,
        epoch: int,
        meter: Meter,
        account: Account,
    ) -> None:
        self._make_iterator = make_iterator
        self.context = _ReaderContext(seed, epoch, account)
        self._seconds = meter.stage_seconds
        # The number of the item that the generator is working on, if it is.
        self.reading: int | None = None

    def note(self, error: BaseException, number: int) -> BaseException:
        add_note(error, f"headrace: the stream failed at item {number}, in epoch {self.context.epoch}")
        return error

    def items(self, rank_pass: RankPass) -> Generator[Item, None, None]:
        """One pass. A function that does not look at its rank is taken to yield every rank's items."""
        context, seconds, end = self.context, self._seconds, object()
        context.rank_pass, context.attempt, context.generator, context.dice = (
            rank_pass,
            rank_pass.lap,
            None,
            None,
        )
        given = context.given = WatchedContext(
            context.epoch, rank_pass.rank, rank_pass.world_size, context.rng()
        )
        iterator: Iterator[Any] | None = None
        position, stride = rank_pass.first_position, 1
        try:
            for number in itertools.count():
                outer, active.context = active.context, context
                self.reading, began = number, perf_counter()
                try:
                    if iterator is None:
                        iterator = start_pass(self._make_iterator, given)
                    value = next(iterator, end)
                    if not number:
                        stride = 1 if given.saw_rank else rank_pass.world_size
                    if stride > 1 and given.saw_rank:
                        raise RuntimeError(_TOO_LATE)
                except Exception as error:
                    self.note(error, number)
                    raise
                finally:
                    self.reading, active.context = None, outer
                    seconds["generator"] += perf_counter() - began
                if value is end:
                    return
                if stride == 1 or number % stride == rank_pass.rank:
                    yield position, *weigh(value)
                    position += 1
        finally:
            if isinstance(iterator, Generator):
                iterator.close()
