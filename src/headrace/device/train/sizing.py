"""Which micro-batch size a step tries first."""

from __future__ import annotations

import itertools

# Steps until a larger size is tried again. Each such try that fails doubles the wait.
_FIRST_WAIT, _LONGEST_WAIT = 8, 512


def pieces(count: int, size: int) -> list[tuple[int, int]]:
    """The fewest ranges of at most `size` that cover `count`: as even as can be, the larger first."""
    number = -(-count // size)
    small, larger = divmod(count, number)
    return list(itertools.pairwise(i * small + min(i, larger) for i in range(number + 1)))


class Sizing:
    """Keeps a size that had to be used twice running, and now and then tries whether it is still needed."""

    def __init__(self, ceiling: int | None) -> None:
        self._ceiling = ceiling
        self._limit: int | None = None
        self._proven = 0  # a size that has worked at the first try, with no failure since
        self._wait, self._next_wait = 0, _FIRST_WAIT

    def first_try(self, count: int) -> int:
        limit = count if self._limit is None else self._limit * (1 if self._wait else 2)
        return min(count, limit, self._ceiling or count)

    def is_probe(self, size: int) -> bool:
        return self._limit is not None and size > self._limit

    def record(self, tried: int, worked: int) -> None:
        if worked == tried:
            if self.is_probe(tried):
                self._limit, self._next_wait = tried, _FIRST_WAIT
            self._wait = max(0, self._wait - 1)
            self._proven = max(self._proven, tried)
        elif self.is_probe(tried):
            self._back_off()
        elif tried <= self._proven:  # for all we know, an outlier
            self._proven = 0
        else:
            self._limit, self._proven = worked, worked
            self._back_off()

    def _back_off(self) -> None:
        self._wait, self._next_wait = self._next_wait, min(2 * self._next_wait, _LONGEST_WAIT)
