"""Chooses where a section's tasks run."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from headrace.engine.execute.code import Code
from headrace.engine.execute.processes.pool import ProcessPool
from headrace.engine.execute.ray.cluster import Cluster
from headrace.engine.execute.transport import Inline, Transport, Workers
from headrace.engine.memory.notes import NoteStore
from headrace.engine.settings import Settings


class Keeper(Protocol):
    """Keeps workers from one epoch to the next."""

    notes: NoteStore

    def workers_for(self, section: int, make: Callable[[], Workers]) -> Workers: ...


def transports_for(
    code: Code, settings: Settings, keeper: Keeper, section: int
) -> tuple[Callable[[int], Transport], Workers | None]:
    """Each worker's transport by its number, and the workers elsewhere, started, if there are any."""
    executor, local = settings.executor, Transport()
    if settings.inline:
        local = Inline(code)
    elif executor == "ray" and code.has_maps:
        return _started(keeper.workers_for(section, Cluster), code)
    elif (
        executor != "threads"
        and executor != "ray"
        and (code.has_users_code or (executor == "processes" and code.has_maps))
    ):
        return _started(keeper.workers_for(section, lambda: ProcessPool(settings, keeper.notes)), code)
    return lambda _: local, None


def _started(workers: Workers, code: Code) -> tuple[Callable[[int], Transport], Workers]:
    workers.start(code)
    return workers.transport, workers
