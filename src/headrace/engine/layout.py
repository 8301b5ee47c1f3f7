"""Lays out a plan's stations, and divides the budget among them."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from headrace.core.keys import derive
from headrace.engine.budget import Account
from headrace.engine.failures import Ledger
from headrace.engine.feeder import Feeder, Reader, relay
from headrace.engine.handoff import Courier
from headrace.engine.pace import Pace
from headrace.engine.processes.crew import Crew, remote_part
from headrace.engine.processes.messages import Brief
from headrace.engine.queue import JobQueue
from headrace.engine.resources import Resources
from headrace.engine.settings import Settings
from headrace.engine.state import Place
from headrace.engine.station import Station
from headrace.engine.stats import Meter
from headrace.engine.window import WINDOWS_SHARE, ShuffleWindow
from headrace.plan.nodes import Batch, EpochKey, Node
from headrace.plan.schedule import Planner, Schedule
from headrace.plan.stream import Section

# What a stream's stations before the last may keep from the last.
_EARLIER_SHARE = 1 / 8


@dataclass
class Plan:
    """Where samples come from, and the sections of a stream that follow."""

    origin: Node | Planner | Callable[..., Iterable[Any]]
    sections: list[Section] = field(default_factory=list)
    # For a planner that runs in processes.
    make_crew: Callable[[], Crew] | None = None
    # Applied to each finished batch, in a thread of this process.
    last_step: Callable[[Any], Any] | None = None


class Layout:
    def __init__(
        self,
        plan: Plan,
        place: Place,
        settings: Settings,
        resources: Resources,
        meter: Meter,
        ledger: Ledger,
        courier: Courier,
    ) -> None:
        self._place = place
        self._settings = settings
        self._resources = resources
        self._meter = meter
        self._ledger = ledger
        self._courier = courier
        self.stations: list[Station] = []
        self.window_accounts: list[Account] = []
        # How many results a resumed stream has delivered before, but has to make again.
        self.to_discard = 0
        origin, sections = plan.origin, plan.sections
        self._count = len(sections) + isinstance(origin, (Node, Planner))
        self._windows = sum(section.window is not None for section in sections)
        self._name: Callable[[int], str] = "item {} of the stream".format
        reader = None
        if isinstance(origin, Planner):
            self._add_station(origin, plan.make_crew)
        elif isinstance(origin, Node):
            schedule = Schedule(
                origin, EpochKey(settings.seed, place.epoch), 0 if sections else place.position
            )
            self._add_station(schedule, self._crew_maker(_brief_of(origin)))
        else:
            reader = Reader(origin, settings.seed, place.epoch, meter)
        for section in sections:
            items = reader.items() if reader else relay(self.stations[-1].outputs())
            endings = [(section.batching, section.batch_stages)] if section.batching else []
            station = self._add_station(None, self._crew_maker(Brief([section.stages], endings)))
            skip = self._plan_replay(section) if len(self.stations) == self._count else 0
            station.feeder = Feeder(station.queue, section, items, reader, self._window(section), skip)
            reader = None

    def _add_station(self, planner: Planner | None, make_crew: Callable[[], Crew] | None) -> Station:
        pool, count = self._resources.pool, self._count
        limit, last = pool.budget.limit, len(self.stations) == count - 1
        kept = WINDOWS_SHARE * bool(self._windows) + _EARLIER_SHARE * (last and count > 1)
        ceiling = limit - int(limit * kept)
        share = (ceiling if kept else sys.maxsize) if last else int(limit * _EARLIER_SHARE / (count - 1))
        if planner:
            self._name = planner.describe
        crew = self._resources.crew_for(len(self.stations), make_crew) if make_crew else None
        pace = Pace(self._settings, crew is not None, limit, share)
        queue = JobQueue(pool, self._settings, pace, ceiling, self._name, planner)
        if crew:
            crew.user = queue
        if self.stations:
            self.stations[-1].queue.downstream = queue
        self.stations.append(Station(queue, self._meter, self._ledger, self._courier if last else None, crew))
        return self.stations[-1]

    def _crew_maker(self, brief: Brief) -> Callable[[], Crew] | None:
        settings, pool = self._settings, self._resources.pool
        has_code = any(map(remote_part, brief.routes)) or any(
            b.collate or after for b, after in brief.endings
        )
        if settings.executor != "processes" or settings.inline or not has_code:
            return None
        return lambda: Crew(brief, None, settings.workers, pool)

    def _window(self, section: Section) -> ShuffleWindow | None:
        if (window := section.window) is None:
            return None
        pool = self._resources.pool
        key = derive(EpochKey(self._settings.seed, self._place.epoch).for_stage(window.seed), window.number)
        share = int(pool.budget.limit * WINDOWS_SHARE / self._windows)
        self.window_accounts.append(Account(pool, self.stations[-1].queue, sys.maxsize, share))
        return ShuffleWindow(window.size, key, self.window_accounts[-1], self._name)

    def _plan_replay(self, last: Section) -> int:
        """How many inputs the last section can skip unprocessed. If none, its results are discarded."""
        if last.filters or (last.stages and self._settings.on_error != "raise"):
            self.to_discard = self._place.position
            return 0
        return self._place.position * (last.batching.size if last.batching else 1)


def _brief_of(node: Node) -> Brief:
    brief = Brief([], [])
    for route in node.routes:
        if isinstance(route.origin, Batch):
            brief.routes += [inner.stages for inner in route.origin.parent.routes]
            brief.endings.append((route.origin.batching, route.stages))
        else:
            brief.routes.append(route.stages)
    return brief
