"""Makes a plan's sections, divides the budget among them, and chooses where each one's tasks run."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from headrace.core.context import Cancelled, PassName
from headrace.core.footprint import weigh
from headrace.core.keys import derive
from headrace.core.remainder import Remainder
from headrace.engine.execute.choice import transports_for
from headrace.engine.execute.code import Code
from headrace.engine.execute.local import LocalContext
from headrace.engine.execute.worker import Worker
from headrace.engine.output import padding
from headrace.engine.output.output import Output
from headrace.engine.run.resources import Resources
from headrace.engine.run.section import SectionRun
from headrace.engine.run.state import Place
from headrace.engine.run.stats import Meter
from headrace.engine.schedule.failures import FailureLog
from headrace.engine.schedule.pace import Pace
from headrace.engine.schedule.scheduler import Scheduler
from headrace.engine.settings import Settings
from headrace.engine.streams.feeder import Feeder, Items, checked_for_length, skipping, unpacked
from headrace.engine.streams.mixer import mixed
from headrace.engine.streams.reader import READER_SHARE, Reader
from headrace.engine.streams.window import WINDOWS_SHARE, ShuffleWindow
from headrace.plan.laps import PADDING, EpochPart, RankPass, StepFiller, lap_at, number_at, pass_at, rank_at
from headrace.plan.marks import KeyedMark, Marks, Skip
from headrace.plan.nodes import Batch, EpochKey, Node
from headrace.plan.schedule import Planner, Schedule
from headrace.plan.seeking import Lap, Seeker, with_pipeline
from headrace.plan.share import ALONE, Share
from headrace.plan.stages import Ending
from headrace.plan.stream import (
    Mixture,
    Origin,
    Section,
    Shards,
    is_batched,
    is_sharded,
    origin_of,
    sections_of,
)

# What a stream's sections before the last may keep from the last.
_EARLIER_SHARE = 1 / 8


@dataclass
class RunPlan:
    """Where samples come from, and the sections of a stream that follow."""

    origin: Origin | Planner
    sections: list[Section] = field(default_factory=list)
    # For an origin that is a planner.
    code: Code | None = None
    # Applied to each finished batch, in a thread of this process.
    last_step: Callable[[Any], Any] | None = None
    # What its stages leave for the device, and the size of its batches if that is known.
    remainder: Remainder | None = None
    batch_size: int = 0
    share: Share = ALONE
    sharded: bool | None = None
    # For a stream whose steps are known. The last is the one to run.
    parts: tuple[EpochPart, ...] = ()
    # Whether a part that ends before its steps is filled up with padding.
    fills: bool = False
    # For a stream that resumes without replay. Its windows shuffle in blocks.
    marks: Marks | None = None

    @property
    def padding_mark(self) -> Callable[[Any, Any], Any] | None:
        if self.share.world_size == 1 and not self.fills:
            return None
        origin = self.origin
        batched = is_batched(origin.parts[0]) if isinstance(origin, Mixture) else False
        batched = batched or (isinstance(origin, Node) and origin.batched)
        batched = batched or any(section.ending for section in self.sections)
        return padding.marked_whole if batched else padding.marked

    def seeker(self, own: RankPass, has_gaps: bool) -> Seeker:
        """The marks of a pass for padding are not kept."""
        assert not isinstance(self.origin, Planner)
        marks = self.marks if self.marks and not own.lap else Marks()
        return Seeker(self.origin, with_pipeline(self.origin, self.sections), has_gaps, own, marks)

    def marks_after(self, steps: int, has_gaps: bool, forgets: bool = False) -> list[KeyedMark]:
        """Those that this rank needs to go on after that many steps."""
        if not self.marks:
            return []
        size = self.sections[-1].step_size
        own, count = pass_at(self.parts, self.share.rank, size, steps * size)
        return self.seeker(own, has_gaps).marks_for(count, forgets)


@dataclass(frozen=True)
class _Branch:
    """A plan, or one lap of a part of its mix, which has a seed of its own."""

    plan: RunPlan
    settings: Settings
    # The parts that lead to it.
    path: tuple[int, ...] = ()
    key: EpochKey = field(default_factory=EpochKey)

    @property
    def steps(self) -> list[Section | None]:
        sections = self.plan.sections
        return [None] if isinstance(self.plan.origin, Planner) else with_pipeline(self.plan.origin, sections)

    @property
    def reads_ahead(self) -> bool:
        return isinstance(self.plan.origin, Shards) and self.plan.origin.reads_ahead

    def part(self, number: int, own: RankPass) -> _Branch:
        assert isinstance(self.plan.origin, Mixture)
        stream = self.plan.origin.parts[number]
        plan = RunPlan(origin_of(stream), sections_of(stream, self.settings.has_gaps), marks=self.plan.marks)
        plan.share, plan.sharded = Share(own.rank, own.world_size), is_sharded(stream, own.world_size)
        settings = replace(self.settings, seed=derive(self.settings.seed, number, own.lap))
        return _Branch(plan, settings, (*self.path, number), self.key.in_lap(own.lap))

    def with_parts(self) -> Iterator[_Branch]:
        yield self
        for number in range(len(self.plan.origin.parts) if isinstance(self.plan.origin, Mixture) else 0):
            yield from self.part(number, RankPass()).with_parts()


@dataclass
class Layout:
    """Sections are made from the last, each when the one after it first asks for an item."""

    plan: RunPlan
    place: Place
    settings: Settings
    resources: Resources
    meter: Meter
    failures: FailureLog
    output: Output
    pass_name: PassName
    # Those that have not been closed.
    sections: list[SectionRun] = field(default_factory=list)
    # How many results a resumed stream has delivered before, but has to make again.
    to_discard: int = 0
    is_closed: bool = False
    # Whether any of the user's code runs in a thread of ours.
    is_threaded: bool = False

    def __post_init__(self) -> None:
        self._root = _Branch(self.plan, self.settings)
        branches = list(self._root.with_parts())
        self._count = sum(len(branch.steps) for branch in branches)
        self._windows = sum(bool(section.window) for branch in branches for section in branch.plan.sections)
        self._readers = sum(branch.reads_ahead for branch in branches)

    def start_last(self) -> SectionRun:
        plan, branch = self.plan, self._root
        number, position = len(branch.steps) - 1, self.place.position
        run, last = self._new_section(branch, number, None), branch.steps[number]
        if isinstance(plan.origin, Planner):
            run.scheduler.planner = plan.origin
        elif last is None:
            assert isinstance(plan.origin, Node)
            run.scheduler.planner = Schedule(plan.origin, self._key(branch), position, plan.share)
        else:
            if last.may_lose(self.settings.has_gaps):  # its results tell nothing of its inputs
                self.to_discard, position = position, 0
            reader, size = self._reader(branch, number, run.scheduler), last.step_size

            def read(own: RankPass, skip: Skip) -> Items:
                seeker = plan.seeker(own, self.settings.has_gaps)
                return self._inputs(branch, number, seeker, run.scheduler, reader, skip)

            if plan.fills:
                wanted = range(position * size, plan.parts[-1].steps * size)
                items = StepFiller(read, size).items(plan.parts, plan.share.rank, wanted)
            else:
                items = checked_for_length(read(RankPass(), skip := Skip(position * size)), skip, size)
            run.scheduler.planner = Feeder(run.scheduler, last, items, reader, self._namer(branch, number))
        run.start()
        return run

    def _results(
        self, branch: _Branch, number: int, seeker: Seeker, downstream: Scheduler, skip: Skip
    ) -> Items:
        """A section's results in one pass. It starts as late as it is known to be able to."""
        section, origin, losses = branch.steps[number], branch.plan.origin, seeker.losses(number)
        made, steps = (losses.before(skip.left) or (0, 0)) if losses else (skip.left, skip.left)
        made, steps = (made, steps) if branch.plan.marks else (0, 0)
        run, skip.left = self._new_section(branch, number, downstream), skip.left - made
        if section:
            reader, missing = self._reader(branch, number, run.scheduler), Skip(steps * section.step_size)
            items = self._inputs(branch, number, seeker, run.scheduler, reader, missing)
            run.scheduler.planner = Feeder(run.scheduler, section, items, reader, self._namer(branch, number))
        else:
            assert isinstance(origin, Node)
            share = Share(seeker.own.rank, seeker.own.world_size, "uneven")
            run.scheduler.planner = schedule = Schedule(origin, self._key(branch), 0, share)
            missing = Skip(max(steps - schedule.steps_left, 0))
            schedule.position = schedule.position_after(steps)
        run.start()
        try:
            for position, _, value in run.outputs():
                made += 1
                if losses and branch.plan.marks:
                    losses.offer(made, steps + run.steps)
                if skip.left:
                    skip.left -= 1
                else:
                    yield position, *weigh(value)
            if self.is_closed:
                raise Cancelled
            skip.left += section.steps_lost(missing.left) if section else missing.left
        finally:
            self.resources.budget.soon(run.close)
            if self.settings.inline and run.feeder:
                run.feeder.close()

    def _inputs(
        self,
        branch: _Branch,
        number: int,
        seeker: Seeker,
        scheduler: Scheduler,
        reader: Reader | None,
        skip: Skip,
    ) -> Items:
        """What a section's stages get in one pass."""
        section, own = branch.steps[number], seeker.own
        assert section
        unshuffled = partial(self._unshuffled, branch, number, seeker, scheduler, reader)
        if section.window is None:
            yield from unshuffled(skip)
            return
        size, seed, salt = section.window.size, section.window.seed, section.window.number
        key = derive(self._key(branch).for_stage(seed), salt)
        key = derive(key, own.first_position) if own.first_position else key
        account = self._account(scheduler, WINDOWS_SHARE / self._windows)
        window = ShuffleWindow(size, key, account, self._namer(branch, number))
        if not branch.plan.marks:
            yield from skipping(window.shuffle(unshuffled(Skip())), skip)
            return
        blocks, skip.left = divmod(skip.left, size)
        yield from window.in_blocks(unshuffled(missing := Skip(blocks * size)), blocks, skip)
        skip.left += missing.left

    def _unshuffled(
        self,
        branch: _Branch,
        number: int,
        seeker: Seeker,
        scheduler: Scheduler,
        reader: Reader | None,
        skip: Skip,
    ) -> Items:
        section, origin, seeks = branch.steps[number], branch.plan.origin, bool(branch.plan.marks)
        assert section
        if reader:
            return reader.items(seeker.own, skip, seeker.source() if seeks else None)
        if not number:
            assert isinstance(origin, Mixture)

            def read(part: int, lap: Lap, skip: Skip) -> Items:
                inner, own = branch.part(part, lap.of(seeker.own)), seeker.inside(part, lap)
                return self._results(inner, len(inner.steps) - 1, own, scheduler, skip)

            return mixed(origin.turns, seeker, read, skip)
        results = partial(self._results, branch, number - 1, seeker, scheduler)
        if not section.unpacks:
            return results(skip)
        trail = seeker.unpacking(section) if seeks else None
        samples, lists = (trail and trail.before(skip.left)) or (0, 0)
        skip.left -= samples
        return skipping(unpacked(results(Skip(lists)), samples, lists, trail), skip)

    def _key(self, branch: _Branch) -> EpochKey:
        return replace(branch.key, seed=branch.settings.seed, epoch=self.place.epoch)

    def _new_section(self, branch: _Branch, number: int, downstream: Scheduler | None) -> SectionRun:
        resources, settings, count = self.resources, branch.settings, self._count
        *earlier, code = (_code_of(branch.plan, each) for each in branch.steps[: number + 1])
        code.salt, name = sum(other.has_users_code for other in earlier), self._namer(branch, number)
        limit, output = resources.budget.limit, None if downstream else self.output
        kept = WINDOWS_SHARE * bool(self._windows) + READER_SHARE * bool(self._readers)
        kept += _EARLIER_SHARE * (not downstream and count > 1)
        ceiling = limit - int(limit * kept)
        share = int(limit * _EARLIER_SHARE / (count - 1)) if downstream else ceiling if kept else sys.maxsize
        transport_for, workers = transports_for(code, settings, resources, derive(*branch.path, number))
        pace = Pace(settings, workers.task_seconds if workers else None, limit, share, resources.pool.pins)

        def new_worker(worker: int) -> Worker:
            context = LocalContext(scheduler, self.place.epoch, self.pass_name)
            last_step = output.last_step if output else None
            return Worker(worker, scheduler, transport_for(worker), context, self.meter, last_step)

        with resources.budget.lock:
            if self.is_closed:
                raise Cancelled
            scheduler = Scheduler(resources.notes, settings, pace, ceiling, name)
            run = SectionRun(scheduler, new_worker, self.meter, self.failures, output)
            self.sections = [*(s for s in self.sections if not s.scheduler.closed or s.has_threads), run]
        scheduler.downstream, scheduler.leaves_remainder = downstream, self.plan.remainder is not None
        if workers:
            workers.user = scheduler
        self.is_threaded |= not (workers or settings.inline)
        return run

    def _reader(self, branch: _Branch, number: int, scheduler: Scheduler) -> Reader | None:
        if number or not callable(origin := branch.plan.origin):
            return None
        account = self._account(scheduler, READER_SHARE / self._readers if branch.reads_ahead else 0)
        context = branch.settings.seed, self.place.epoch, account, scheduler
        return Reader(origin, branch.plan.sharded, context, self.meter.stage_seconds)

    def _account(self, scheduler: Scheduler, share: float) -> Any:
        with scheduler.budget.lock:
            if scheduler.closed:
                raise Cancelled
            return scheduler.new_account(int(scheduler.budget.limit * share))

    def _namer(self, branch: _Branch, number: int) -> Callable[[int], str]:
        """What a section's samples are called in messages, by their positions."""
        plan, origin, key = branch.plan, branch.plan.origin, self._key(branch)
        if makers := [step.unpacks for step in branch.steps[: number + 1] if step and step.unpacks]:
            return lambda position: f"sample {number_at(position)} of those from {makers[-1].name}"
        if isinstance(origin, Planner):
            return origin.describe
        if isinstance(origin, Node):
            return lambda position: Schedule(origin, key).describe(position % PADDING)
        stream = "".join(f"part {part} of " for part in reversed(branch.path))
        stream += "the mix" if branch.path else "the stream"
        # A pass for padding may be of a later world size than the epoch began on.
        sizes = [part.world_size for part in plan.parts] or [plan.share.world_size]

        def name(position: int) -> str:
            rank, item = rank_at(position), number_at(position)
            whose = f"rank {rank}'s part of " if max(sizes) > 1 else ""
            place = ""
            if isinstance(origin, Shards) and (len(sizes) == 1 or not lap_at(position)):
                place = origin.describe(key.seed, key.epoch, RankPass(rank, sizes[0]), item)
            return place or f"item {item} of {whose}{stream}"

        return name


def _code_of(plan: RunPlan, section: Section | None) -> Code:
    if section:
        return Code([section.stages], [*filter(None, [section.ending])])
    code = plan.code or Code([], [])
    for route in plan.origin.routes if isinstance(plan.origin, Node) else ():
        if isinstance(route.origin, Batch):
            code.routes += [inner.stages for inner in route.origin.parent.routes]
            code.endings.append(Ending(route.origin.batching, route.stages))
        else:
            code.routes.append(route.stages)
    return code
