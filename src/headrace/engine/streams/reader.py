"""Runs a stream's generator, and keeps this rank's part of what it yields."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from time import perf_counter
from typing import Any

from headrace.core.context import Cancelled, Context, active
from headrace.core.errors import add_note
from headrace.core.footprint import weigh
from headrace.engine.execute.loop import as_failure, is_interrupt
from headrace.engine.memory.budget import Account
from headrace.plan.laps import Item, RankPass
from headrace.plan.stream import Shards, StreamContext, start_pass

# The part of the budget for remote shards that are on their way.
READER_SHARE = 1 / 8
_TOO_LATE = (
    "the stream's function started a loader after it had yielded, when its items were already being divided "
    "among the ranks. Start the loader before the first yield, or pass hr.Stream(fn, sharded=True)."
)


class _ReaderContext(Context):
    def __init__(self, seed: int, epoch: int, account: Account) -> None:
        super().__init__(seed, epoch)
        self._account = account
        self.rank_pass = RankPass()
        self.pulses = 0
        self.has_inner_loader = False

    def spare_bytes(self, most: int) -> int:
        """It stays set aside until the pass ends."""
        account = self._account
        with account.budget.lock:
            size = min(most, account.ceiling)
            while size > account.used and not account.try_use(size - account.used):
                size //= 2
            return account.used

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
        context: tuple[int, int, Account],
        seconds: dict[str, float],
    ) -> None:
        self._make_iterator, self._sharded, self._seconds = make_iterator, sharded, seconds
        self.context = _ReaderContext(*context)
        # The number of the item that the generator is working on, if it is.
        self.reading: int | None = None

    def note(self, error: BaseException, number: int) -> BaseException:
        add_note(error, f"headrace: the stream failed at item {number}, in epoch {self.context.epoch}")
        return error

    def items(self, own: RankPass) -> Generator[Item, None, None]:
        """One pass."""
        context, seconds, end = self.context, self._seconds, object()
        context.rank_pass = RankPass(lap=own.lap) if self._sharded is False else own
        context.attempt, context.generator, context.numbers = own.lap, None, None
        given = StreamContext(context.epoch, own.rank, own.world_size, context.rng())
        iterator: Iterator[Any] | None = None
        position, stride, copies = own.first_position, 1, not isinstance(self._make_iterator, Shards)
        try:
            for number in itertools.count():
                outer = active.context
                try:
                    active.context, self.reading, began = context, number, perf_counter()
                    if iterator is None:
                        iterator = start_pass(self._make_iterator, given)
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
                    self.reading, active.context = None, outer
                seconds["generator"] += perf_counter() - began
                if value is end:
                    return
                if stride == 1 or number % stride == own.rank:
                    yield position, *weigh(value, copies)
                    position += 1
        finally:
            if isinstance(iterator, Generator):
                iterator.close()
