"""One rank's part of each step. A step takes the same consecutive positions however many ranks share it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Share:
    rank: int = 0
    world_size: int = 1
    # "uneven" is for a pipeline that feeds a stream, which evens the ranks out itself.
    tail: Literal["pad", "drop", "uneven"] = "pad"

    def steps(self, positions: int, size: int = 1, drop_last: bool = False) -> int:
        whole, rest = divmod(positions, size * self.world_size)
        if drop_last or (self.tail == "drop" and rest % self.world_size):
            return whole
        return whole + (rest > (self.rank if self.tail == "uneven" else 0))

    def part_of(self, step: range) -> range:
        """A short step is spread evenly, so a part is empty only if there are more ranks than positions."""
        each, extra = divmod(len(step), self.world_size)
        first = self.rank * each + min(self.rank, extra)
        return step[first : first + each + (self.rank < extra)]


ALONE = Share()
