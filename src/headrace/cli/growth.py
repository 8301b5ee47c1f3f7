"""Which lines hold a process's growth, judged by when its size rose and fell."""

from __future__ import annotations

from collections import Counter

Line = tuple[str, int]
_RECENT = 32


class Growth:
    def __init__(self) -> None:
        self.total = self.peak = 0
        self.at_peak: Counter[Line | None] = Counter()
        self._recent: list[tuple[Line | None, int]] = []
        self._older: Counter[Line | None] = Counter()

    def rose(self, line: Line | None, size: int) -> None:
        self.total += size
        if self._recent and self._recent[-1][0] == line:
            size += self._recent.pop()[1]
        self._recent.append((line, size))
        if len(self._recent) > _RECENT:
            self._older.update(dict([self._recent.pop(0)]))
        if self.total > self.peak:
            self.peak, self.at_peak = self.total, self._older.copy()
            for each, rise in self._recent:
                self.at_peak[each] += rise

    def fell(self, size: int) -> None:
        """It is taken from the rise of the nearest size, so that a small leak outlasts large temporaries."""
        size = min(size, self.total)
        self.total -= size
        while size and self._recent:
            at = min(range(len(self._recent))[::-1], key=lambda at: abs(self._recent[at][1] - size))
            line, rise = self._recent[at]
            self._recent[at : at + 1] = [(line, rise - size)] if rise > size else []
            size = max(size - rise, 0)
        for line, held in self._older.most_common() if size else ():
            self._older[line], size = max(held - size, 0), max(size - held, 0)
