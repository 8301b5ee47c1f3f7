"""A stream's shuffle window. Whether a sample waits in memory or on disk never changes the order."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Generator
from typing import Any

from headrace.core.context import Cancelled, active
from headrace.core.errors import add_note
from headrace.core.keys import Draws
from headrace.engine.memory.budget import Account
from headrace.io.spill import SpillFile
from headrace.plan.laps import Item

# The window takes memory from the budget in steps of this size, to stay away from the lock.
_STEP = 1 << 16
# The part of the budget that windows may keep in memory.
WINDOWS_SHARE = 1 / 4
_IN_MEMORY = -1


class ShuffleWindow:
    def __init__(self, size: int, key: int, account: Account, name: Callable[[int], str]) -> None:
        self._size = size
        self._draws = Draws(key)
        self._account = account
        self._name = name
        self._spill = SpillFile()
        self._bytes = 0
        self._values: list[Any] = []
        # Per slot. In arrays, so that a sample on disk costs 32 bytes of memory.
        self._positions, self._sizes, self._offsets = array("q"), array("q"), array("q")

    def shuffle(self, items: Generator[Item, None, None]) -> Generator[Item, None, None]:
        try:
            for item in items:
                self._add(*item)
                del item  # it may be on disk now
                if len(self._values) == self._size:
                    yield self._draw()
            while self._values:
                yield self._draw()
        finally:
            self._values.clear()
            self._spill.close()
            self._account.budget.soon(self._account.close)
            items.close()

    def _add(self, position: int, value: Any, size: int) -> None:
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
        self._values.append(value)
        self._positions.append(position)
        self._sizes.append(size)
        self._offsets.append(offset)

    def _draw(self) -> Item:
        slot = self._draws.below(len(self._values))
        position, value, size = self._positions[slot], self._values[slot], self._sizes[slot]
        offset = self._offsets[slot]
        for column in (self._positions, self._values, self._sizes, self._offsets):
            column[slot] = column[-1]
            column.pop()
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
