"""Places inside a stream's pass that it can start from, where no arithmetic would find them.

A mark is a fact about one epoch, such as "sample 9,000 of rank 2's part starts at this byte". Without it the
same samples come, only later. So a state needs just the few that lie before its place.
"""

from __future__ import annotations

import bisect
from collections.abc import Iterable
from dataclasses import dataclass

# How many items come before the place, and then whatever finds it.
Mark = tuple[int, ...]
# Which step of which pass it belongs to.
MarkKey = tuple[int | str, ...]
KeyedMark = tuple[MarkKey, Mark]


@dataclass
class Skip:
    """How many items are still to be left out. A pass that is shorter leaves the rest to the next."""

    left: int = 0


class Trail:
    """One step's marks in one pass. One thread adds to it while another reads, so each change is one call."""

    def __init__(self, key: MarkKey = ()) -> None:
        self.key, self.spacing = key, 1
        self._marks: list[Mark] = []

    def add(self, *mark: int) -> None:
        if mark not in self._marks[-1:]:
            bisect.insort(self._marks, mark)

    def offer(self, *mark: int) -> None:
        """For a step that could mark every item."""
        if mark[0] % self.spacing == 0:
            self.add(*mark)

    def before(self, count: int) -> Mark | None:
        """The last that has at most that many items before it."""
        index = bisect.bisect(marks := self._marks.copy(), (count + 1,))
        return marks[index - 1] if index else None

    def forget_before(self, mark: Mark) -> None:
        del self._marks[: bisect.bisect_left(self._marks, mark)]


class Marks:
    def __init__(self, loaded: Iterable[KeyedMark] = ()) -> None:
        self._trails: dict[MarkKey, Trail] = {}
        for key, mark in loaded:
            self.trail(key).add(*mark)

    def trail(self, key: MarkKey) -> Trail:
        return self._trails.setdefault(key, Trail(key))

    def forget_laps_before(self, prefix: MarkKey, lap: int) -> None:
        """The keys that start with `prefix` go on with a lap."""
        for key in list(self._trails):
            if key[: len(prefix)] == prefix and int(key[len(prefix)]) < lap:
                self._trails.pop(key, None)
