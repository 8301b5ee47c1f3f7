"""The worker processes of one station. They may outlast an epoch."""

from __future__ import annotations

import os
import threading
import warnings
from dataclasses import dataclass, field, replace
from typing import Any

from headrace.core.errors import BudgetError, add_note
from headrace.core.sizes import MiB, format_size, parse_size
from headrace.engine.arena import AVAILABLE, Arena
from headrace.engine.buffers import Pool
from headrace.engine.processes import wire
from headrace.engine.processes.messages import Brief
from headrace.engine.processes.process import WorkerProcess
from headrace.engine.queue import JobQueue
from headrace.plan.stages import PlannedStage

# RLIMIT_DATA counts address space, of which libraries and threads reserve much that they never touch.
_ADDRESS_SLACK = 768 * MiB
_CAP_VARIABLE = "HEADRACE_WORKER_GROWTH"
_DEGRADED = (
    "outside Linux, worker processes send arrays through pipes, their memory is not capped, "
    "and errors do not show their stacks"
)


@dataclass
class Post:
    """A place for one process. Its lock belongs to the proxy thread that is using it."""

    process: WorkerProcess | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)

    def vacate(self, gently: bool) -> None:
        process, self.process = self.process, None
        if process:
            process.stop(gently)


class Crew:
    def __init__(self, brief: Brief, context: Any, size: int, pool: Pool, lasting: bool = True) -> None:
        """`context` is multiprocessing's, or None for fresh interpreters."""
        self.route_numbers = {route: number for number, route in enumerate(brief.routes)}
        self.ending_numbers = {ending: number for number, ending in enumerate(brief.endings)}
        self.brief = replace(brief, routes=[remote_part(route) for route in brief.routes])
        self.context = context
        self.posts = [Post() for _ in range(size)]
        self.pickled_brief = None if context else pickled(self.brief)
        setting = os.environ.get(_CAP_VARIABLE)
        self.headroom = parse_size(setting, _CAP_VARIABLE) if setting else pool.budget.limit + _ADDRESS_SLACK
        # Whether the processes stay when their epoch ends.
        self.lasting = lasting
        # The queue that it serves now.
        self.user: JobQueue | None = None
        # The scratch that a task is expected to need. Until one sample has shown it, no other starts.
        self.scratch: int | None = None
        self.probing = False
        if not AVAILABLE:
            warnings.warn(_DEGRADED, stacklevel=2)
        elif pool.arena is None:
            pool.arena = Arena()
        self._pool = pool

    @property
    def is_free(self) -> bool:
        return self.user is None or self.user.closed

    def start(self) -> None:
        """Start the missing processes from this thread, whose state a fork then inherits."""
        for post in self.posts:
            if post.lock.acquire(blocking=False):
                try:
                    if post.process and post.process.has_ended():
                        post.vacate(gently=False)
                    post.process = post.process or self.new_process()
                finally:
                    post.lock.release()

    def explain_cap(self, error: BaseException) -> bool:
        """Add a note if this is how some library says that an allocation failed."""
        refused = isinstance(error, MemoryError) or "allocate memory" in str(error)
        if not refused or isinstance(error, BudgetError):
            return False
        add_note(
            error,
            f"headrace: a worker process may grow by {format_size(self.headroom)} at a time, private file "
            f"mappings included. To allow more, raise memory= or set {_CAP_VARIABLE}.",
        )
        return True

    def new_process(self) -> WorkerProcess:
        return WorkerProcess(self.context, self.brief, self._pool.arena)

    def dismiss(self) -> None:
        """Stop the idle processes. A proxy that is still at work stops its own as it ends."""
        self.lasting = False
        for post in self.posts:
            if post.lock.acquire(blocking=False):
                try:
                    post.vacate(gently=True)
                finally:
                    post.lock.release()


def remote_part(route: tuple[PlannedStage, ...]) -> tuple[PlannedStage, ...]:
    return route[1:] if route and route[0].is_lookup else route


def pickled(brief: Brief) -> bytes:
    try:
        return wire.dump_for_child(brief, by_value=True)
    except Exception as error:
        stages = [stage for route in brief.routes for stage in route]
        stages += [stage for batching, after in brief.endings for stage in (batching.stage, *after)]
        culprit = next((stage.name for stage in stages if not _can_pickle(stage)), "the pipeline")
        add_note(
            error,
            f"headrace: {culprit} cannot be sent to worker processes. Create what it holds (a file, a lock, "
            'a connection) on first use, or use executor="threads".',
        )
        raise


def _can_pickle(stage: PlannedStage) -> bool:
    try:
        wire.dump_for_child(stage, by_value=True)
    except Exception:
        return False
    return True
