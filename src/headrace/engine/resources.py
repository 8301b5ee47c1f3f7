"""What a loader keeps from epoch to epoch: its memory, its figures, its failures and its processes."""

from __future__ import annotations

import os
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from headrace.core.sizes import parse_size
from headrace.engine.budget import Budget, shared_budget
from headrace.engine.buffers import Pool
from headrace.engine.cluster.cluster import Cluster
from headrace.engine.failures import KEPT_FAILURES, Failure
from headrace.engine.processes.crew import Crew
from headrace.engine.stats import Meter, Stats


class Closable(Protocol):
    def close(self, wait: bool) -> None: ...


@dataclass
class Census:
    """Every loader's figures, which outlive the loaders."""

    meters: list[Meter] = field(default_factory=list)
    budgets: set[Budget] = field(default_factory=set)
    failures: list[deque[Failure]] = field(default_factory=list)


# Set by `headrace run`, for its report.
census: Census | None = None


class Resources:
    def __init__(self, memory: int | str | None) -> None:
        self.pool = Pool(shared_budget() if memory is None else Budget(parse_size(memory)))
        self.meter = Meter()
        self.failures: deque[Failure] = deque(maxlen=KEPT_FAILURES)
        self.runs: weakref.WeakSet[Closable] = weakref.WeakSet()
        self.closed = False
        self.process = os.getpid()
        self._crews: list[tuple[int, Crew | Cluster]] = []
        if census is not None:
            census.meters.append(self.meter)
            census.budgets.add(self.pool.budget)
            census.failures.append(self.failures)

    def crew_for(self, station: int, make: Callable[[], Crew | Cluster]) -> Crew | Cluster:
        """Processes that no open epoch is using."""
        crews = [crew for number, crew in self._crews if number == station]
        if free := next((crew for crew in crews if crew.lasting and crew.is_free), None):
            return free
        crew = make()
        crew.scratch = crews[-1].scratch if crews else None
        self._crews = [entry for entry in self._crews if entry[1].lasting or not entry[1].is_free]
        self._crews.append((station, crew))
        return crew

    def stats(self, workers: int) -> Stats:
        return self.meter.read(self.pool, workers)

    def close(self, wait: bool) -> None:
        if os.getpid() != self.process:
            return
        self.closed = True
        for _, crew in self._crews:
            crew.dismiss()
        for run in list(self.runs):
            run.close(wait)
        self.pool.close()
