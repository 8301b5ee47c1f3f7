"""Works back from a place in a stream to where each of its steps must start."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from headrace.plan.laps import RankPass
from headrace.plan.marks import KeyedMark, MarkKey, Marks, Trail
from headrace.plan.nodes import Node
from headrace.plan.stream import Mixture, Origin, Section, has_filter, length_of, origin_of, sections_of

# A resumed pass reads at most this part of a window more than it would with a mark for every item.
_MARKS_IN_A_WINDOW = 16


class Lap(NamedTuple):
    """One of the passes over a mix's part. It is also the mark of its start."""

    before: int = 0
    number: int = 0
    # The items of lap 0, once that has ended.
    first_length: int = 0
    # 1 if it reads all of the part, since this rank's share is empty.
    is_whole: int = 0

    def of(self, own: RankPass) -> RankPass:
        lap = own.lap + self.number
        return RankPass(lap=lap) if self.is_whole else own._replace(lap=lap)


@dataclass(frozen=True)
class Seeker:
    """For one pass. Steps are numbered as sections are, and a pipeline that feeds them is None."""

    origin: Origin
    sections: Sequence[Section | None]
    has_gaps: bool
    own: RankPass
    marks: Marks
    prefix: MarkKey = ()

    def source(self) -> Trail:
        return self._trail("source")

    def unpacking(self, section: Section) -> Trail:
        """Marks of its samples, and the results that they came from."""
        assert section.unpacks
        return self._trail(f"from {section.unpacks.name}")

    def losses(self, number: int) -> Trail | None:
        """Marks of a section's results and the steps that gave them. None if each step gives one."""
        if (section := self.sections[number]) is None:
            assert isinstance(self.origin, Node)
            return self._trail("pipeline") if self.has_gaps or has_filter(self.origin) else None
        stages = (*section.stages, *(section.ending.stages if section.ending else ()))
        return self._trail(", ".join(s.name for s in stages)) if section.may_lose(self.has_gaps) else None

    def laps(self, part: int) -> Trail:
        return self._trail(f"part {part}")

    def lap_at(self, part: int, count: int) -> Lap:
        """The latest that is known to start within that many items of a mix's part."""
        assert isinstance(self.origin, Mixture)
        stream, (rank, world_size, _) = self.origin.parts[part], self.own
        if not self.has_gaps and (length := length_of(stream, rank, world_size)):
            return Lap(count - count % length, count // length, length)
        return Lap(*self.laps(part).before(count) or ())

    def inside(self, part: int, lap: Lap) -> Seeker:
        assert isinstance(self.origin, Mixture)
        stream, prefix = self.origin.parts[part], (*self._key(part), lap.number)
        steps = with_pipeline(origin_of(stream), sections_of(stream, self.has_gaps))
        return Seeker(origin_of(stream), steps, self.has_gaps, lap.of(self.own), self.marks, prefix)

    def marks_for(self, count: int, forgets: bool = False) -> list[KeyedMark]:
        """Those that lead to that input of the last section. With `forgets`, all earlier ones go."""
        found = list(self._for_inputs(len(self.sections) - 1, count, forgets))
        for key, mark in found if forgets else ():
            self.marks.trail(key).forget_before(mark)
        return found

    def _for_results(self, number: int, count: int, forgets: bool) -> Iterator[KeyedMark]:
        if trail := self.losses(number):
            yield from self._found(trail, count)
            _, count = trail.before(count) or (0, 0)
        if section := self.sections[number]:
            yield from self._for_inputs(number, count * section.step_size, forgets)

    def _for_inputs(self, number: int, count: int, forgets: bool) -> Iterator[KeyedMark]:
        section = self.sections[number]
        assert section
        count -= count % section.window.size if section.window else 0
        if section.unpacks:
            yield from self._found(trail := self.unpacking(section), count)
            _, count = trail.before(count) or (0, 0)
        if number:
            yield from self._for_results(number - 1, count, forgets)
        elif not isinstance(self.origin, Mixture):
            yield from self._found(self.source(), count)
        else:
            for part, taken in enumerate(self.origin.turns.taken(count)):
                yield from self._found(self.laps(part), taken)
                inner = self.inside(part, lap := self.lap_at(part, taken))
                if forgets:
                    self.marks.forget_laps_before(self._key(part), lap.number)
                yield from inner._for_results(len(inner.sections) - 1, taken - lap.before, forgets)

    def _found(self, trail: Trail, count: int) -> Iterator[KeyedMark]:
        if mark := trail.before(count):
            yield trail.key, mark

    def _key(self, name: int | str) -> MarkKey:
        return (*self.prefix, self.own.rank, self.own.world_size, name)

    def _trail(self, name: str) -> Trail:
        trail = self.marks.trail(self._key(name))
        windows = [section.window.size for section in self.sections if section and section.window]
        trail.spacing = max(max(windows, default=0) // _MARKS_IN_A_WINDOW, 1)
        return trail


def with_pipeline(origin: object, sections: Sequence[Section]) -> list[Section | None]:
    return [None, *sections] if isinstance(origin, Node) else list(sections)
