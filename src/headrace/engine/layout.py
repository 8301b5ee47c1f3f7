"""Lays out a plan's stations, and divides the budget among them."""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from headrace.core.keys import derive
from headrace.engine import padding
from headrace.engine.budget import Account
from headrace.engine.cluster.cluster import Cluster
from headrace.engine.failures import Ledger
from headrace.engine.feeder import Feeder, relay
from headrace.engine.handoff import Courier
from headrace.engine.pace import Pace
from headrace.engine.processes.crew import Crew, remote_part
from headrace.engine.processes.messages import Brief
from headrace.engine.queue import JobQueue
from headrace.engine.reader import READER_SHARE, Reader
from headrace.engine.resources import Resources
from headrace.engine.settings import Settings
from headrace.engine.state import Place
from headrace.engine.station import Station
from headrace.engine.stats import Meter
from headrace.engine.window import WINDOWS_SHARE, ShuffleWindow
from headrace.io.options import storage_options
from headrace.plan.laps import PADDING, Dealer, EpochPart, Item, RankPass, number_at, rank_at
from headrace.plan.nodes import Batch, EpochKey, Node
from headrace.plan.schedule import Planner, Schedule
from headrace.plan.share import ALONE, Share
from headrace.plan.stream import Section, Shards

# What a stream's stations before the last may keep from the last.
_EARLIER_SHARE = 1 / 8

Items = Generator[Item, None, None]


@dataclass
class Plan:
    """Where samples come from, and the sections of a stream that follow."""

    origin: Node | Planner | Callable[..., Iterable[Any]]
    sections: list[Section] = field(default_factory=list)
    # For a planner that runs in processes.
    make_crew: Callable[[], Crew] | None = None
    # Applied to each finished batch, in a thread of this process.
    last_step: Callable[[Any], Any] | None = None
    share: Share = ALONE
    # For a stream with `steps=`. The last is the one to run.
    stints: tuple[EpochPart, ...] = ()

    @property
    def padding_mark(self) -> Callable[[Any, Any], Any] | None:
        if self.share.world_size == 1 and not self.stints:
            return None
        is_batched = isinstance(self.origin, Node) and self.origin.batched
        is_batched = is_batched or any(section.batching for section in self.sections)
        return padding.marked_whole if is_batched else padding.marked


class Upstream(NamedTuple):
    """What the stations before a stream's last work for, when they run apart from it."""

    rank_pass: RankPass
    into: JobQueue
    meter: Meter
    ledger: Ledger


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
        self._plan = plan
        self._place = place
        self._settings = settings
        self._resources = resources
        self._meter = meter
        self._ledger = ledger
        self._courier = courier
        self._key = EpochKey(settings.seed, place.epoch)
        self.stations: list[Station] = []
        # Those that belong to no job.
        self.accounts: list[Account] = []
        # How many results a resumed stream has delivered before, but has to make again.
        self.to_discard = 0
        origin = plan.origin
        self._count = len(plan.sections) + isinstance(origin, (Node, Planner))
        self._windows = sum(section.window is not None for section in plan.sections)
        self._reads_ahead = isinstance(origin, Shards) and origin.reads_ahead
        self._name = _namer(plan, self._key)

    def lay_all(self) -> None:
        sections = self._plan.sections
        self._lay(sections, RankPass(), self._plan.share, 0 if sections else self._place.position)

    def lay_upstream(self, upstream: Upstream) -> None:
        rank_pass = upstream.rank_pass
        self._lay(
            self._plan.sections[:-1], rank_pass, Share(rank_pass.rank, rank_pass.world_size, "uneven"), 0
        )
        self.stations[-1].queue.downstream = upstream.into

    def lay_last(self, upstream_items: Callable[[RankPass, JobQueue], Items]) -> None:
        """The last station of a stream with `steps=`, which may read several passes of those before."""
        section = self._plan.sections[-1]
        station = self._add_section(section, self._count - 1)
        reader = self._reader(station) if self._count == 1 else None

        def read(rank_pass: RankPass) -> Items:
            items = reader.items(rank_pass) if reader else upstream_items(rank_pass, station.queue)
            return self._shuffled(items, section, station, rank_pass)

        dealer = Dealer(read, section.batching.size if section.batching else 1)
        items = dealer.items(self._plan.stints, self._plan.share.rank)
        station.feeder = Feeder(station.queue, section, items, reader, self._plan_replay(section))

    def _lay(self, sections: list[Section], rank_pass: RankPass, share: Share, position: int) -> None:
        origin = self._plan.origin
        if isinstance(origin, Planner):
            self._add_station(0, origin, self._plan.make_crew)
        elif isinstance(origin, Node):
            schedule = Schedule(origin, self._key, position, share)
            self._add_station(0, schedule, self._crew_maker(_brief_of(origin)))
        for section in sections:
            number = len(self.stations)
            station = self._add_section(section, number)
            reader = None if number else self._reader(station)
            items = reader.items(rank_pass) if reader else relay(self.stations[-2].outputs())
            skip = self._plan_replay(section) if number == self._count - 1 else 0
            station.feeder = Feeder(
                station.queue, section, self._shuffled(items, section, station, rank_pass), reader, skip
            )

    def _add_section(self, section: Section, number: int) -> Station:
        endings = [(section.batching, section.batch_stages)] if section.batching else []
        return self._add_station(number, None, self._crew_maker(Brief([section.stages], endings)))

    def _add_station(
        self, number: int, planner: Planner | None, make_crew: Callable[[], Crew | Cluster] | None
    ) -> Station:
        pool, count = self._resources.pool, self._count
        limit, last = pool.budget.limit, number == count - 1
        kept = WINDOWS_SHARE * bool(self._windows) + _EARLIER_SHARE * (last and count > 1)
        kept += READER_SHARE * self._reads_ahead
        ceiling = limit - int(limit * kept)
        share = (ceiling if kept else sys.maxsize) if last else int(limit * _EARLIER_SHARE / (count - 1))
        crew = self._resources.crew_for(number, make_crew) if make_crew else None
        pace = Pace(self._settings, crew is not None, limit, share)
        queue = JobQueue(pool, self._settings, pace, ceiling, self._name, planner)
        if crew:
            crew.user = queue
        if self.stations:
            self.stations[-1].queue.downstream = queue
        self.stations.append(Station(queue, self._meter, self._ledger, self._courier if last else None, crew))
        return self.stations[-1]

    def _crew_maker(self, brief: Brief) -> Callable[[], Crew | Cluster] | None:
        settings, pool = self._settings, self._resources.pool
        has_maps = any(map(remote_part, brief.routes))
        has_endings = any(batching.collate or after for batching, after in brief.endings)
        if settings.inline or settings.executor == "threads":
            return None
        brief.storage_options = storage_options()
        if settings.executor == "ray":
            return (lambda: Cluster(brief)) if has_maps else None
        return (lambda: Crew(brief, None, settings.workers, pool)) if has_maps or has_endings else None

    def _reader(self, station: Station) -> Reader:
        assert callable(self._plan.origin)
        account = self._account(station, READER_SHARE * self._reads_ahead)
        return Reader(self._plan.origin, self._settings.seed, self._place.epoch, self._meter, account)

    def _shuffled(self, items: Items, section: Section, station: Station, rank_pass: RankPass) -> Items:
        if (window := section.window) is None:
            return items
        key = derive(self._key.for_stage(window.seed), window.number)
        key = derive(key, rank_pass.first_position) if rank_pass.first_position else key
        account = self._account(station, WINDOWS_SHARE / self._windows)
        return ShuffleWindow(window.size, key, account, self._name).shuffle(items)

    def _account(self, station: Station, share: float) -> Account:
        pool = self._resources.pool
        account = Account(pool, station.queue, sys.maxsize, int(pool.budget.limit * share))
        self.accounts = [account, *(other for other in self.accounts if not other.closed)]
        return account

    def _plan_replay(self, last: Section) -> int:
        """How many inputs the last section can skip unprocessed. If none, its results are discarded."""
        if last.may_lose(self._settings.on_error != "raise"):
            self.to_discard = self._place.position
            return 0
        return self._place.position * (last.batching.size if last.batching else 1)


def _namer(plan: Plan, key: EpochKey) -> Callable[[int], str]:
    """What a sample is called in messages, by its position."""
    origin = plan.origin
    if isinstance(origin, Planner):
        return origin.describe
    if isinstance(origin, Node):
        return lambda position: Schedule(origin, key).describe(position % PADDING)
    if plan.share.world_size == 1:
        return lambda position: f"item {number_at(position)} of the stream"
    return lambda position: f"item {number_at(position)} of rank {rank_at(position)}'s part of the stream"


def _brief_of(node: Node) -> Brief:
    brief = Brief([], [])
    for route in node.routes:
        if isinstance(route.origin, Batch):
            brief.routes += [inner.stages for inner in route.origin.parent.routes]
            brief.endings.append((route.origin.batching, route.stages))
        else:
            brief.routes.append(route.stages)
    return brief
