"""A stream's shuffle window. Whether a sample waits in memory or on disk never changes the order."""

from __future__ import annotations

import itertools
from array import array
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from typing import Any

from headrace.core.context import Cancelled, active
from headrace.core.errors import add_note
from headrace.core.keys import Draws, derive
from headrace.engine.memory.budget import Account
from headrace.io.spill import SpillFile
from headrace.plan.laps import Item
from headrace.plan.marks import Skip

# The window takes memory from the budget in steps of this size, to stay away from the lock.
_STEP = 1 << 16
# The part of the budget that windows may keep in memory.
WINDOWS_SHARE = 1 / 4
_IN_MEMORY = -1


class _Slots:
    """In arrays, so that a sample on disk costs 32 bytes of memory."""

    def __init__(self) -> None:
        self._columns: tuple[Any, ...] = array("q"), [], array("q"), array("q")

    def __len__(self) -> int:
        return len(self._columns[0])

    def add(self, position: int, value: Any, size: int, offset: int) -> None:
        for column, entry in zip(self._columns, (position, value, size, offset), strict=True):
            column.append(entry)

    def draw(self, draws: Draws) -> list[Any]:
        slot = draws.below(len(self))
        drawn = [column[slot] for column in self._columns]
        for column in self._columns:
            column[slot] = column[-1]
            column.pop()
        return drawn

    def clear(self) -> None:
        for column in self._columns:
            del column[:]


class ShuffleWindow:
    def __init__(self, size: int, key: int, account: Account, name: Callable[[int], str]) -> None:
        self._size, self._key, self._account, self._name = size, key, account, name
        self._spill = SpillFile()
        self._bytes = 0
        self._slots = _Slots(), _Slots()

    def shuffle(self, items: Generator[Item, None, None]) -> Generator[Item, None, None]:
        """Each sample is drawn from the last that many. One may stay for any time."""
        slots, draws = self._slots[0], Draws(self._key)
        with self._closing(items):
            for item in items:
                self._add(slots, *item)
                del item  # it may be on disk now
                if len(slots) == self._size:
                    yield self._draw(slots, draws)
            while slots:
                yield self._draw(slots, draws)

    def in_blocks(
        self, items: Generator[Item, None, None], first_block: int, skip: Skip
    ) -> Generator[Item, None, None]:
        """Each run of that many is shuffled by itself, so a pass can start at any of them.

        The next block fills as this one empties. `items` start with `first_block`.
        """
        current, following = self._slots
        with self._closing(items):
            for block in itertools.count(first_block):
                self._fill(current, items, self._size - len(current))
                if not current:
                    return
                draws = Draws(derive(self._key, block))
                while current and skip.left:
                    self._draw(current, draws)
                    skip.left -= 1
                while current:
                    yield self._draw(current, draws)
                    self._fill(following, items, 1)
                current, following = following, current

    @contextmanager
    def _closing(self, items: Generator[Item, None, None]) -> Iterator[None]:
        try:
            yield
        finally:
            for slots in self._slots:
                slots.clear()
            self._spill.close()
            self._account.budget.soon(self._account.close)
            items.close()

    def _fill(self, slots: _Slots, items: Iterator[Item], count: int) -> None:
        for item in itertools.islice(items, count):
            self._add(slots, *item)
            del item

    def _add(self, slots: _Slots, position: int, value: Any, size: int) -> None:
        if self._account.closed:
            raise Cancelled
        if active.context:
            active.context.pulse()  # filling may take long, and feed a watched loader
        offset = _IN_MEMORY
        if self._fits(size):
            self._bytes += size
        else:
            try:
                offset, value = self._spill.write(value), None
            except Exception as error:
                add_note(
                    error,
                    f"headrace: the shuffle window could not put {self._name(position)} on disk. "
                    "Shuffle before the map that loads samples, use a smaller window, or raise memory=.",
                )
                raise
        slots.add(position, value, size, offset)

    def _draw(self, slots: _Slots, draws: Draws) -> Item:
        position, value, size, offset = slots.draw(draws)
        if offset != _IN_MEMORY:
            return position, self._spill.read(offset), size
        self._bytes -= size
        account = self._account
        if account.used - self._bytes > 2 * (size + _STEP):
            with account.budget.lock:
                account.release(account.used - self._bytes)
        return position, value, size

    def _fits(self, size: int) -> bool:
        account = self._account
        if self._bytes + size <= account.used:
            return True
        total = min(self._bytes + size + _STEP, account.ceiling)
        if total < self._bytes + size:
            return False
        with account.budget.lock:
            return account.try_use(total - account.used)
