"""What a loader keeps from epoch to epoch: its memory, its figures, its failures and its processes."""

from __future__ import annotations

import os
import secrets
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from headrace.core import host
from headrace.core.sizes import parse_size
from headrace.engine.execute.transport import Workers
from headrace.engine.memory.budget import Budget, shared_budget
from headrace.engine.memory.notes import NoteStore
from headrace.engine.run.stats import Meter, Stats
from headrace.engine.schedule.failures import KEPT_FAILURES, Failure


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
        self.budget = shared_budget() if memory is None else Budget(parse_size(memory))
        self._shares_budget, self.pool = memory is None, self.budget.new_pool()
        with self.budget.lock:
            self.notes = NoteStore(self.budget, self.pool)
        self.meter = Meter()
        self.failures: deque[Failure] = deque(maxlen=KEPT_FAILURES)
        self.runs: weakref.WeakSet[Closable] = weakref.WeakSet()
        self.name, self.process, self.closed = secrets.token_urlsafe(6), os.getpid(), False
        self._workers: list[tuple[int, Workers]] = []
        if census is not None:
            census.meters.append(self.meter)
            census.budgets.add(self.budget)
            census.failures.append(self.failures)

    def renew_budget(self) -> None:
        """The default is divided among the machine's ranks, which may have started since it was set."""
        if self._shares_budget:
            self.budget.limit = min(self.budget.limit, host.default_budget())

    def workers_for(self, section: int, make: Callable[[], Workers]) -> Workers:
        """Some that no open epoch is using."""
        known = [workers for number, workers in self._workers if number == section]
        if free := next((workers for workers in known if workers.is_lasting and workers.is_free), None):
            return free
        made = make()
        made.scratch = known[-1].scratch if known else None
        self._workers = [entry for entry in self._workers if entry[1].is_lasting or not entry[1].is_free]
        self._workers.append((section, made))
        if self.closed:
            made.close()
        return made

    def close_passing_workers(self) -> None:
        for _, workers in self._workers:
            if workers.is_free and not workers.is_lasting:
                workers.close()

    def retire_workers(self) -> None:
        """The next run starts its own."""
        for _, workers in self._workers:
            workers.close()

    def stats(self, workers: int) -> Stats:
        return self.meter.read(self.notes, workers)

    def close(self, wait: bool) -> None:
        if os.getpid() != self.process:
            return
        self.closed = True
        for _, workers in self._workers:
            workers.is_lasting = False
        for run in list(self.runs):
            run.close(wait)
        for _, workers in self._workers:
            workers.close()
        self.pool.close()
        self.budget.soon(self.notes.close)
