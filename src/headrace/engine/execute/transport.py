"""How a task gets to the loop: in this thread, or through a pool of workers elsewhere."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from headrace.core import generators
from headrace.core.context import current
from headrace.engine.execute.code import Code
from headrace.engine.execute.context import CANCEL, SLOT
from headrace.engine.execute.local import LocalContext
from headrace.engine.execute.loop import run_task
from headrace.engine.schedule.failures import Limit
from headrace.engine.schedule.scheduler import Scheduler
from headrace.engine.schedule.task import IDLE, Result, Task
from headrace.plan.stages import Batching, Ending, PlannedStage


class Transport:
    """This one runs a task in the worker's own thread."""

    # Whether it takes whole the batches that the user's code will finish.
    keeps_batches = False

    def serving(self) -> AbstractContextManager[object]:
        """It is entered for as long as its worker runs."""
        return nullcontext()

    def run(self, task: Task, context: LocalContext) -> Result:
        return run_task(task, context)

    def slot(self, context: LocalContext) -> int | None:
        """What it is at, if that may time out."""
        slot: int = context.progress[SLOT]
        return None if slot == IDLE else slot

    def give_up(self, limit: Limit) -> bool:
        """Whether it will end the task by itself."""
        return False

    def abandon(self) -> None:
        """Its thread is stuck, and another takes its place."""


class Inline(Transport):
    """In the training loop's thread, whose generators it borrows to draw as worker processes would."""

    def __init__(self, code: Code) -> None:
        is_keyed = code.has_users_code and code.set_up is None
        self._keyed = code.keyed() if is_keyed else None

    def run(self, task: Task, context: LocalContext) -> Result:
        context.is_interruptible = threading.current_thread() is threading.main_thread()
        context.keyed = self._keyed
        with nullcontext() if self._keyed is None else generators.restored(self._keyed.generators):
            return run_task(task, context)


class OneAtATime(Transport):
    """For the user's code that cannot leave this process. One is shared by all of a section's threads."""

    def __init__(self, code: Code) -> None:
        self._lock = threading.Lock()
        self._caller: Any = None
        self._held = code.keyed().generators
        self._routes = {route: tuple(map(self._guarded, route)) for route in code.routes}
        self._endings = {ending: self._guarded_ending(ending) for ending in code.endings}

    def run(self, task: Task, context: LocalContext) -> Result:
        routes = [self._routes[route] for route in task.routes]
        return run_task(
            replace(task, routes=routes, ending=task.ending and self._endings[task.ending]), context
        )

    def _guarded(self, stage: PlannedStage) -> PlannedStage:
        return replace(stage, fn=partial(self._call, stage.fn)) if stage.is_users_code else stage

    def _guarded_ending(self, ending: Ending) -> Ending:
        batching: Batching = ending.batching
        if batching.stage.is_users_code:
            batching = replace(batching, collate=self._guarded(batching.stage).fn)
        return Ending(batching, tuple(map(self._guarded, ending.stages)))

    def _call(self, fn: Callable[[Any], Any], value: Any) -> Any:
        context = current()
        assert isinstance(context, LocalContext)
        context.end_sample()  # waiting while holding scratch could deadlock
        context.is_blocked = True
        while not (lock := self._lock).acquire(timeout=0.25):
            if lock is self._lock and self._caller.progress[CANCEL]:  # that call has timed out
                self._lock = threading.Lock()
        context.is_blocked, self._caller = False, context
        try:
            generators.reseed(self._held, context.key())
            return fn(value)
        finally:
            lock.release()


class Workers(ABC):
    """Processes or a cluster, which may outlast an epoch."""

    task_seconds: float
    is_lasting = True
    # The scheduler that it serves now.
    user: Scheduler | None = None
    # What a task is expected to need, once one has shown it.
    scratch: int | None = None

    @property
    def is_free(self) -> bool:
        return self.user is None or self.user.closed

    @abstractmethod
    def start(self, code: Code) -> None:
        """An epoch begins. It is called from the training loop's thread, whose state the code is sent in."""

    @abstractmethod
    def transport(self, number: int) -> Transport: ...

    def close(self) -> None:
        self.is_lasting = False
