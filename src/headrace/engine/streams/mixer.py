"""Takes items from the parts of a mix in turn."""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextlib import ExitStack, closing

from headrace.engine.streams.feeder import Items
from headrace.plan.laps import Item
from headrace.plan.marks import Skip
from headrace.plan.mixing import Turns
from headrace.plan.seeking import Lap, Seeker

# One lap's items, by the part's number.
ReadLap = Callable[[int, Lap, Skip], Items]


def mixed(turns: Turns, seeker: Seeker, read: ReadLap, skip: Skip) -> Items:
    """It ends with the last item of the part that takes longest to be seen whole."""
    number, skip.left = skip.left, 0
    with ExitStack() as stack:
        parts = [
            _Part(stack.enter_context(closing(_laps(part, taken, seeker, read))))
            for part, taken in enumerate(turns.taken(number))
        ]
        end = _end_of(turns, parts)
        for turn in turns.parts_from(number):
            if end is not None and number >= end:
                skip.left = number - end
                return
            part = parts[turn]
            yield seeker.own.first_position + number, *part.take()[1:]
            number += 1
            if part.length is None and part.look_ahead():
                end = _end_of(turns, parts)


class _Part:
    """Until its first lap has ended it reads one item ahead, to tell when that is."""

    def __init__(self, items: Generator[Item | int, None, None]) -> None:
        self._items = items
        self._ahead: list[Item] = []
        self.length: int | None = None
        self.look_ahead()

    def look_ahead(self) -> bool:
        """Whether the first lap has ended."""
        if isinstance(item := next(self._items), int):
            self.length = item
        else:
            self._ahead.append(item)
        return self.length is not None

    def take(self) -> Item:
        item = self._ahead.pop() if self._ahead else next(self._items)
        assert not isinstance(item, int)
        return item


def _end_of(turns: Turns, parts: list[_Part]) -> int | None:
    lengths = [part.length for part in parts if part.length is not None]
    return turns.length(lengths) if len(lengths) == len(parts) else None


def _laps(part: int, taken: int, seeker: Seeker, read: ReadLap) -> Generator[Item | int, None, None]:
    """A part's items without end, after those that were taken. The first lap's length follows that lap."""
    lap = seeker.lap_at(part, taken)
    skip = Skip(taken - lap.before)
    if lap.number:
        yield lap.first_length
    while True:
        length = skip.left
        with closing(read(part, lap, skip)) as items:
            for item in items:
                length += 1
                yield item
                del item
        length -= skip.left
        if not length and lap.of(seeker.own).world_size == 1:
            raise ValueError(f"part {part} of the mix is empty, so it cannot have its weight. Leave it out.")
        first_length = lap.first_length if lap.number else length
        lap = Lap(lap.before + length, lap.number + 1, first_length, int(lap.is_whole or not length))
        seeker.laps(part).add(*lap)
        if lap.number == 1:
            yield first_length
