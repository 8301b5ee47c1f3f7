"""A stream on several ranks: each gets exactly its steps, and a resumed epoch shares out what was left.

No rank knows how long another's part is, so one whose part ends early reads on in further laps, as padding.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

from headrace.core.errors import log

# A sample's position, the sample, and its size.
Item = tuple[int, Any, int]

# A position keys randomness, so it holds the lap and the rank beside the item's number.
PADDING = 1 << 62
_LAP_SHIFT, _RANK_SHIFT = 56, 36

# A part that fills a smaller share of the steps is worth a warning.
_FEW_STEPS = 0.9


class RankPass(NamedTuple):
    """One pass over one rank's part of a stream."""

    rank: int = 0
    world_size: int = 1
    lap: int = 0

    @property
    def first_position(self) -> int:
        return self.lap % 64 << _LAP_SHIFT | self.rank << _RANK_SHIFT


def number_at(position: int) -> int:
    return position % (1 << _RANK_SHIFT)


def rank_at(position: int) -> int:
    return position % (1 << _LAP_SHIFT) >> _RANK_SHIFT


class EpochPart(NamedTuple):
    """The part of an epoch that one world size was to do, and the steps that it did."""

    world_size: int
    steps: int
    done: int = 0


def parts_on(world_size: int, steps: int, earlier: Sequence[EpochPart]) -> tuple[EpochPart, ...]:
    """The epoch's parts, once it goes on with that many ranks."""
    if not (earlier := [part for part in earlier if part.done]):
        return (EpochPart(world_size, steps),)
    last = earlier[-1]
    if last.world_size == world_size:
        return tuple(earlier)
    return (*earlier, EpochPart(world_size, -(-(last.steps - last.done) * last.world_size // world_size)))


class StepFiller:
    def __init__(self, read: Callable[[RankPass], Generator[Item, None, None]], step_size: int) -> None:
        self._read = read
        self._step_size = step_size

    def items(self, parts: Sequence[EpochPart], rank: int) -> Generator[Item, None, None]:
        """All that the rank gets in the last part."""
        with closing(self._without_end(parts, rank)) as items:
            yield from itertools.islice(items, parts[-1].steps * self._step_size)

    def _without_end(self, parts: Sequence[EpochPart], rank: int) -> Generator[Item, None, None]:
        world_size = parts[-1].world_size
        count, own = (
            0,
            self._inherited(parts, rank) if len(parts) > 1 else self._read(RankPass(rank, world_size)),
        )
        with closing(own):
            for count, item in enumerate(own, 1):  # noqa: B007
                yield item
        if (steps := -(-count // self._step_size)) < _FEW_STEPS * parts[-1].steps - 1:
            log.warning(
                "headrace: rank %d's part of the stream ended after %d of its %d steps; the rest are repeats",
                *(rank, steps, parts[-1].steps),
            )
        last_with_items = 0
        for lap in itertools.count(1):
            if lap > last_with_items + world_size:
                raise ValueError("the stream is empty on every rank, so it cannot make its steps=")
            with closing(self._read(RankPass((rank + lap) % world_size, world_size, lap))) as items:
                for position, value, size in items:
                    last_with_items = lap
                    yield position | PADDING, value, size

    def _inherited(self, parts: Sequence[EpochPart], rank: int) -> Generator[Item, None, None]:
        """What the ranks before had left is laid end to end and cut evenly, so each reads few of them."""
        before, world_size = parts[-2], parts[-1].world_size
        done, left = before.done * self._step_size, (before.steps - before.done) * self._step_size
        start, stop = (-(-left * before.world_size * edge // world_size) for edge in (rank, rank + 1))
        for old_rank in range(start // left, -(-stop // left)) if start < stop else ():
            own_start, own_stop = max(start - old_rank * left, 0), min(stop - old_rank * left, left)
            with closing(self.items(parts[:-1], old_rank)) as items:
                yield from itertools.islice(items, done + own_start, done + own_stop)
