"""Makes a plan's sections, divides the budget among them, and chooses where each one's tasks run."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from headrace.core.context import Cancelled, PassName
from headrace.core.keys import derive
from headrace.engine.execute.choice import transports_for
from headrace.engine.execute.code import Code
from headrace.engine.execute.local import LocalContext
from headrace.engine.execute.worker import Worker
from headrace.engine.output import padding
from headrace.engine.output.handoff import Output
from headrace.engine.run.resources import Resources
from headrace.engine.run.section import SectionRun
from headrace.engine.run.state import Place
from headrace.engine.run.stats import Meter
from headrace.engine.schedule.failures import FailureLog
from headrace.engine.schedule.pace import Pace
from headrace.engine.schedule.scheduler import Scheduler
from headrace.engine.settings import Settings
from headrace.engine.streams.feeder import Feeder, Items, relay
from headrace.engine.streams.reader import READER_SHARE, Reader
from headrace.engine.streams.window import WINDOWS_SHARE, ShuffleWindow
from headrace.plan.laps import PADDING, EpochPart, RankPass, StepFiller, number_at, rank_at
from headrace.plan.nodes import Batch, EpochKey, Node
from headrace.plan.schedule import Planner, Schedule
from headrace.plan.share import ALONE, Share
from headrace.plan.stages import Ending
from headrace.plan.stream import Section, Shards

# What a stream's sections before the last may keep from the last.
_EARLIER_SHARE = 1 / 8


@dataclass
class RunPlan:
    """Where samples come from, and the sections of a stream that follow."""

    origin: Node | Planner | Callable[..., Iterable[Any]]
    sections: list[Section] = field(default_factory=list)
    # For an origin that is a planner.
    code: Code | None = None
    # Applied to each finished batch, in a thread of this process.
    last_step: Callable[[Any], Any] | None = None
    share: Share = ALONE
    sharded: bool | None = None
    # For a stream with `steps=`. The last is the one to run.
    parts: tuple[EpochPart, ...] = ()

    @property
    def padding_mark(self) -> Callable[[Any, Any], Any] | None:
        if self.share.world_size == 1 and not self.parts:
            return None
        is_batched = isinstance(self.origin, Node) and self.origin.batched
        is_batched = is_batched or any(section.ending for section in self.sections)
        return padding.marked_whole if is_batched else padding.marked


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
        self._key = EpochKey(self.settings.seed, self.place.epoch)
        first = [None] if isinstance(self.plan.origin, (Node, Planner)) else []
        self._all: list[Section | None] = [*first, *self.plan.sections]
        self._windows = sum(section.window is not None for section in self.plan.sections)
        self._reads_ahead = isinstance(self.plan.origin, Shards) and self.plan.origin.reads_ahead

    def start_last(self) -> SectionRun:
        return self._start(len(self._all) - 1, RankPass(), None)

    def _start(self, number: int, own: RankPass, downstream: Scheduler | None) -> SectionRun:
        plan, section, name = self.plan, self._all[number], self._namer(number)
        *earlier, code = (_code_of(plan, each) for each in self._all[: number + 1])
        code.salt = sum(other.has_users_code for other in earlier)
        run = self._new_section(number, code, name, downstream)
        scheduler = run.scheduler
        if isinstance(plan.origin, Planner) and section is None:
            scheduler.planner = plan.origin
        elif isinstance(plan.origin, Node) and section is None:
            share = Share(own.rank, own.world_size, "uneven") if plan.parts else plan.share
            scheduler.planner = Schedule(
                plan.origin, self._key, 0 if downstream else self.place.position, share
            )
        elif section:
            reader = None if number else self._reader(scheduler)

            def read(own: RankPass) -> Items:
                items = reader.items(own) if reader else self._items_of(number - 1, own, scheduler)
                return self._shuffled(items, section, scheduler, own, name)

            if plan.parts and not downstream:
                items = StepFiller(read, section.step_size).items(plan.parts, plan.share.rank)
            else:
                items = read(own)
            skip = 0 if downstream else self._plan_replay(section)
            scheduler.planner = Feeder(scheduler, section, items, reader, skip, name)
        run.start()
        return run

    def _items_of(self, number: int, own: RankPass, downstream: Scheduler) -> Items:
        """With `steps=`, the sections before the last start anew for each pass that a rank makes."""
        following, run = self._all[number + 1], self._start(number, own, downstream)
        try:
            yield from relay(run.outputs(), unpacks=bool(following and following.unpacks))
            if self.is_closed:
                raise Cancelled
        finally:
            self.resources.budget.soon(run.close)
            if self.settings.inline and run.feeder:
                run.feeder.close()

    def _new_section(
        self, number: int, code: Code, name: Callable[[int], str], downstream: Scheduler | None
    ) -> SectionRun:
        resources, settings, count = self.resources, self.settings, len(self._all)
        limit, output = resources.budget.limit, None if downstream else self.output
        kept = WINDOWS_SHARE * bool(self._windows) + READER_SHARE * self._reads_ahead
        kept += _EARLIER_SHARE * (not downstream and count > 1)
        ceiling = limit - int(limit * kept)
        share = int(limit * _EARLIER_SHARE / (count - 1)) if downstream else ceiling if kept else sys.maxsize
        transport_for, workers = transports_for(code, settings, resources, number)
        pace = Pace(settings, workers.task_seconds if workers else None, limit, share)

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
        scheduler.downstream = downstream
        if workers:
            workers.user = scheduler
        self.is_threaded |= not (workers or settings.inline)
        return run

    def _reader(self, scheduler: Scheduler) -> Reader:
        assert callable(self.plan.origin)
        context = (
            self.settings.seed,
            self.place.epoch,
            self._account(scheduler, READER_SHARE * self._reads_ahead),
        )
        return Reader(self.plan.origin, self.plan.sharded, context, self.meter.stage_seconds)

    def _shuffled(
        self, items: Items, section: Section, scheduler: Scheduler, own: RankPass, name: Callable[[int], str]
    ) -> Items:
        if (window := section.window) is None:
            return items
        key = derive(self._key.for_stage(window.seed), window.number)
        key = derive(key, own.first_position) if own.first_position else key
        account = self._account(scheduler, WINDOWS_SHARE / self._windows)
        return ShuffleWindow(window.size, key, account, name).shuffle(items)

    def _account(self, scheduler: Scheduler, share: float) -> Any:
        with scheduler.budget.lock:
            if scheduler.closed:
                raise Cancelled
            return scheduler.new_account(int(scheduler.budget.limit * share))

    def _plan_replay(self, last: Section) -> int:
        """How many inputs the last section can skip unprocessed. If none, its results are discarded."""
        if last.may_lose(self.settings.on_error != "raise"):
            self.to_discard = self.place.position
            return 0
        return self.place.position * last.step_size

    def _namer(self, number: int) -> Callable[[int], str]:
        """What a section's samples are called in messages, by their positions."""
        origin, key = self.plan.origin, self._key
        if makers := [section.unpacks for section in self._all[: number + 1] if section and section.unpacks]:
            return lambda position: f"sample {number_at(position)} of those from {makers[-1].name}"
        if isinstance(origin, Planner):
            return origin.describe
        if isinstance(origin, Node):
            return lambda position: Schedule(origin, key).describe(position % PADDING)
        if self.plan.share.world_size == 1:
            return lambda position: f"item {number_at(position)} of the stream"
        return lambda position: f"item {number_at(position)} of rank {rank_at(position)}'s part of the stream"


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
