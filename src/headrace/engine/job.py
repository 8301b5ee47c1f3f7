"""One batch, or one run of single samples, from its inputs to its result."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.collate.default import CollateError
from headrace.core.errors import path_hint, plain_hint
from headrace.engine.budget import Account
from headrace.engine.columns import Columns
from headrace.engine.failures import Fault
from headrace.engine.settings import Settings
from headrace.plan.laps import PADDING, number_at
from headrace.plan.nodes import Route
from headrace.plan.schedule import Work, describe_record
from headrace.plan.stages import REJECTED, PlannedStage

PENDING = object()
# A finished sample that stays in a worker process until its batch is made there.
HELD = object()
# Ends the search for a substitute even under a huge max_failures.
MOST_ATTEMPTS = 1000

_serials = itertools.count()


@dataclass(eq=False)
class Task:
    """What one worker does in one go: consecutive samples or, with no inputs, finishing the batch."""

    job: Job
    start: int = 0
    inputs: Sequence[Any] = ()
    stages: Sequence[tuple[PlannedStage, ...]] = ()
    positions: Sequence[int] = ()
    attempt: int = 0

    @property
    def stop(self) -> int:
        return self.start + len(self.inputs)

    def from_slot(self, slot: int) -> Task:
        rest = slice(slot - self.start, None)
        return Task(self.job, slot, self.inputs[rest], self.stages[rest], self.positions[rest], self.attempt)


class Job:
    """Only `results[slot]` and the columns' rows are touched without the budget's lock."""

    def __init__(self, work: Work, account: Account, settings: Settings, name: Callable[[int], str]) -> None:
        self.work = work
        self.account = account
        self._settings = settings
        self._name = name
        self.results: list[Any] = [PENDING] * len(work.inputs)
        self.unfinished = len(work.inputs)
        # A pipeline's job can be thrown away and done again. A stream's is filled by `add`.
        self.repeatable = work.order is not None
        self.sealed = bool(work.inputs)
        # A job whose samples stay in one worker process belongs to that worker.
        self.owner = work.worker
        self.serial = next(_serials)
        # The slots that worker processes died on, and the arrays that they were given, by offset.
        self.deaths: list[int] = []
        self.shared: dict[int, NDArray[Any]] = {}
        self.input_sizes: list[int] = []
        self.admitted = self.done = self.discarded = False
        self.value: Any = REJECTED
        self.samples = self.prepaid = 0
        self.failures: list[Fault] = []
        self.fault: Fault | None = None
        self.columns: Columns | None = None
        if work.batching and work.batching.stage.stacks_in_place:
            self.columns = Columns(len(work.inputs) or work.batching.size)
        self._unclaimed = 0
        self._handed_back: list[tuple[int, int]] = []
        self._substitutes: dict[int, tuple[int, Route, int]] = {}
        self._finishing = self._must_fill = False

    @property
    def can_restart(self) -> bool:
        """Whether a new process could do it. An iterable dataset's place dies with its worker."""
        return self.repeatable or self.work.worker is None

    def add(self, position: int, value: Any, size: int, stages: tuple[PlannedStage, ...]) -> int:
        """Returns the number of samples."""
        work = self.work
        work.inputs.append(value)
        work.stages.append(stages)
        work.positions.append(position)  # type: ignore[attr-defined]
        self.input_sizes.append(size)
        self.results.append(PENDING)
        self.unfinished += 1
        return len(self.results)

    def has_task(self) -> bool:
        if self.done or self._finishing:
            return False
        if self.fault:
            return any(start < self.fault.slot for start, _ in self._handed_back)
        return (
            bool(self._handed_back)
            or self._unclaimed < len(self.results)
            or (self.sealed and not self.unfinished)
        )

    def claim(self, most: int) -> Task:
        work = self.work
        if self._handed_back:
            self._handed_back.sort(reverse=True)
            start, stop = self._handed_back.pop()
            if work.batching and stop - start > most:
                self._handed_back.append((start + most, stop))
                stop = start + most
        elif self._unclaimed < len(self.results):
            # A run of single samples goes to one worker whole, so that it can be cut at any point.
            self.sealed = self.sealed or not work.batching
            start = self._unclaimed
            stop = self._unclaimed = min(start + most if work.batching else 1 << 62, len(self.results))
        else:
            self._finishing = True
            return Task(self)
        if start in self._substitutes:
            attempt, route, index = self._substitutes[start]
            return Task(self, start, [index], [route.stages], work.positions[start:stop], attempt)
        return Task(self, start, work.inputs[start:stop], work.stages[start:stop], work.positions[start:stop])

    def report(self, task: Task, reached: int, fault: Fault | None) -> Job | None:
        """Take in a task that finished the slots before `reached`, and perhaps failed on that one.

        If that cuts a run of single samples short, the rest is returned as a new job.
        """
        self.unfinished -= reached - task.start
        if fault:
            self._fail(reached, task.attempt, fault)
            reached += 1
        if self.input_sizes and self.owner is None and reached > task.start:
            self.work.inputs[task.start : reached] = [None] * (reached - task.start)
            self.account.release(sum(self.input_sizes[task.start : reached]))
        rest = None
        if reached < task.stop == len(self.results) and reached and not self.work.batching:
            rest = self._cut(reached)
        else:
            self.hand_back(reached, task.stop)
        self.review()
        return rest

    def hand_back(self, start: int, stop: int) -> None:
        if start < stop:
            self._handed_back.append((start, stop))

    def lose_held(self) -> None:
        """The worker process is gone, and with it the samples that it held."""
        self._finishing = False
        for slot, result in enumerate(self.results):
            if result is HELD:
                self.results[slot] = PENDING
                self.unfinished += 1
                self.hand_back(slot, slot + 1)

    def review(self) -> None:
        """See whether the job has ended, or needs a substitute to keep its batch from being empty."""
        if self.fault:
            self.done = not any(result is PENDING for result in self.results[: self.fault.slot])
        elif self.sealed and not self.unfinished:
            if not self.work.batching or self.discarded:
                self.done = True
            elif self.repeatable and self.failures and all(result is REJECTED for result in self.results):
                self._must_fill = True
                self.unfinished += 1
                self._substitute(0, 1)

    def fail_as_a_whole(self, fault: Fault) -> None:
        slots = [slot for slot, result in enumerate(self.results) if result is not REJECTED] or [0]
        if isinstance(fault.error, CollateError):
            fault.error = fault.error.naming(lambda i: self.describe(slots[i]))
        fault.slot, fault.fatal = len(self.results), True
        fault.sample = f"the batch that starts with {self.describe(slots[0])}"
        self.fault, self.done = fault, True

    def again(self) -> Job:
        """The same work, not yet started."""
        return Job(self.work, self._new_account(0), self._settings, self._name)

    def is_padding(self, slot: int) -> bool:
        """Whether that sample is there only to keep the ranks in step."""
        if not self.repeatable:
            return self.work.positions[slot] >= PADDING
        return self.work.is_padding or (slot in self._substitutes and self._settings.on_error == "drop")

    def padding_of_batch(self) -> NDArray[np.bool_]:
        if self.repeatable:  # where padding comes alone
            return np.full(self.samples, self.is_padding(0))
        return np.array(self.work.positions) >= PADDING

    def describe(self, slot: int) -> str:
        if slot in self._substitutes:
            return describe_record(*self._substitutes[slot][1:])
        work = self.work
        if self.repeatable:
            return describe_record(work.routes[slot], work.inputs[slot])
        name = self._name(work.positions[slot])
        hint = (
            path_hint(work.inputs[slot])
            or plain_hint(work.inputs[slot])
            or path_hint(self.results[slot] if self.results else None)
        )
        return name if hint in name else name + hint

    def _fail(self, slot: int, attempt: int, fault: Fault) -> None:
        work, settings = self.work, self._settings
        fault.slot, fault.attempt, fault.sample = slot, attempt, self.describe(slot)
        if slot in self._substitutes:
            fault.index = self._substitutes[slot][2]
        else:
            fault.index = work.inputs[slot] if self.repeatable else number_at(work.positions[slot])
        tolerated = settings.on_error != "raise" and not fault.fatal and isinstance(fault.error, Exception)
        if tolerated:
            self.failures.append(fault)
        if not tolerated or len(self.failures) > settings.max_failures or attempt >= MOST_ATTEMPTS:
            fault.fatal = not tolerated
            self.results[slot] = REJECTED
            if self.fault is None or slot < self.fault.slot:
                self.fault = fault
        elif self.repeatable and (settings.on_error == "replace" or self._must_fill or work.keeps_count):
            self._substitute(slot, attempt + 1)
        else:
            self.results[slot] = REJECTED
            self.unfinished -= 1

    def _substitute(self, slot: int, attempt: int) -> None:
        assert self.work.order is not None
        self._substitutes[slot] = (attempt, *self.work.order.substitute(self.work.positions[slot], attempt))
        self.results[slot] = PENDING
        self.deaths = [other for other in self.deaths if other != slot]  # they were another sample's
        self._handed_back.append((slot, slot + 1))

    def _cut(self, count: int) -> Job:
        rest = Job(self.work.cut(count), self._new_account(count), self._settings, self._name)
        del self.results[count:]
        self._unclaimed = count
        rest.deaths = [slot - count for slot in self.deaths if slot >= count]
        self.unfinished -= rest.unfinished
        if self.input_sizes:
            rest.input_sizes, self.input_sizes = self.input_sizes[count:], self.input_sizes[:count]
            self.account.move(sum(rest.input_sizes), rest.account)
        return rest

    def _new_account(self, offset: int) -> Account:
        old = self.account
        return Account(old.pool, old.tenant, old.order + offset, old.ceiling)
