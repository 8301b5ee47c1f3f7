"""A stream on several ranks: each gets exactly its steps, and a resumed epoch shares out what was left.

No rank knows how long another's part is, so one whose part ends early reads on in further laps, as padding.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

from headrace.core.errors import log
from headrace.plan.marks import Skip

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


def lap_at(position: int) -> int:
    return position % PADDING >> _LAP_SHIFT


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


def pass_at(parts: Sequence[EpochPart], rank: int, step_size: int, count: int) -> tuple[RankPass, int]:
    """The pass that a rank is in after that many items of the last part, and how far."""
    if len(parts) < 2:
        return RankPass(rank, parts[0].world_size if parts else 1), count
    old_rank, own = 0, range(0)
    for old_rank, own in _inheritance(parts, rank, step_size):  # noqa: B007
        if count < len(own):
            break
        count -= len(own)
    else:
        count = len(own)
    return pass_at(parts[:-1], old_rank, step_size, own.start + count)


def _inheritance(parts: Sequence[EpochPart], rank: int, step_size: int) -> Iterator[tuple[int, range]]:
    """What the ranks before had left is laid end to end and cut evenly, so each takes over from few."""
    before, world_size = parts[-2], parts[-1].world_size
    done, left = before.done * step_size, (before.steps - before.done) * step_size
    start, stop = (-(-left * before.world_size * edge // world_size) for edge in (rank, rank + 1))
    for old_rank in range(start // left, -(-stop // left)) if start < stop else ():
        own_start, own_stop = max(start - old_rank * left, 0), min(stop - old_rank * left, left)
        yield old_rank, range(done + own_start, done + own_stop)


class StepFiller:
    def __init__(self, read: Callable[[RankPass, Skip], Generator[Item, None, None]], step_size: int) -> None:
        self._read = read
        self._step_size = step_size

    def items(self, parts: Sequence[EpochPart], rank: int, wanted: range) -> Generator[Item, None, None]:
        """Those of the items that the rank gets in the last part."""
        with closing(self._without_end(parts, rank, Skip(wanted.start))) as items:
            yield from itertools.islice(items, len(wanted))

    def _without_end(self, parts: Sequence[EpochPart], rank: int, skip: Skip) -> Generator[Item, None, None]:
        world_size, count = parts[-1].world_size, skip.left
        is_first = len(parts) == 1
        own = self._read(RankPass(rank, world_size), skip) if is_first else self._inherited(parts, rank, skip)
        with closing(own):
            for item in own:
                count += 1
                yield item
        if (steps := -(-(count - skip.left) // self._step_size)) < _FEW_STEPS * parts[-1].steps - 1:
            log.warning(
                "headrace: rank %d's part of the stream ended after %d of its %d steps; the rest are repeats",
                *(rank, steps, parts[-1].steps),
            )
        last_with_items = 0
        for lap in itertools.count(1):
            if lap > last_with_items + world_size:
                raise ValueError("the stream is empty on every rank, so it cannot make its steps=")
            to_skip = skip.left
            with closing(self._read(RankPass((rank + lap) % world_size, world_size, lap), skip)) as items:
                for position, value, size in items:
                    last_with_items = lap
                    yield position | PADDING, value, size
            last_with_items = lap if skip.left < to_skip else last_with_items

    def _inherited(self, parts: Sequence[EpochPart], rank: int, skip: Skip) -> Generator[Item, None, None]:
        for old_rank, own in _inheritance(parts, rank, self._step_size):
            wanted, skip.left = own[skip.left :], max(skip.left - len(own), 0)
            if wanted:
                yield from self.items(parts[:-1], old_rank, wanted)
