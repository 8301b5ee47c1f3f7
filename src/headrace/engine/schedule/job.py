"""One batch, or one run of single samples, from its inputs to its result. Only its scheduler changes it."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.errors import CollateError, path_hint, plain_hint
from headrace.engine.memory.budget import Account
from headrace.engine.memory.columns import Columns
from headrace.engine.schedule.failures import PlacedFault
from headrace.engine.schedule.task import FINISHING, Fault, Loss, Result, Task
from headrace.engine.settings import Settings
from headrace.plan.laps import PADDING, number_at
from headrace.plan.nodes import Route
from headrace.plan.schedule import Work, describe_record
from headrace.plan.stages import REJECTED

PENDING = object()
# A finished sample that is elsewhere: in a worker process, or in the task that makes the batch.
HELD = object()
# Ends the search for a substitute even under a huge max_failures.
MOST_ATTEMPTS = 1000

_serials = itertools.count()


class Job:
    def __init__(self, work: Work, account: Account, settings: Settings, name: Callable[[int], str]) -> None:
        self.work, self.account = work, account
        self.serial = next(_serials)
        self._settings, self._name = settings, name
        self.results: list[Any] = [PENDING] * len(work.inputs)
        self._unfinished = len(work.inputs)
        # The ranges of slots that no task has, in order.
        self._unclaimed = [(0, len(work.inputs))]
        self._substitutes: dict[int, tuple[int, Route, int]] = {}
        # Where workers were when they were lost.
        self._losses: list[int] = []
        self._is_finishing = self._must_fill = False
        # A job whose samples stay in one worker process belongs to that worker.
        self.owner, self.is_kept = work.worker, work.worker is not None
        self.columns: Columns | None = None
        if work.ending and work.ending.batching.stage.stacks_in_place:
            self.columns = Columns(len(work.inputs) if self.repeatable else work.ending.batching.size)
        self.admitted = self.done = self.is_discarded = False
        self.batch: Any = REJECTED
        self.kept = 0
        self.failures: list[PlacedFault] = []
        self.fault: PlacedFault | None = None
        # Not empty once the consumer has it. Its buffers refer to this, and must not keep the job alive.
        self.delivery: list[bool] = []

    @property
    def repeatable(self) -> bool:
        """A pipeline's job can be thrown away and done again."""
        return self.work.order is not None

    @property
    def shape(self) -> tuple[int, bool] | None:
        """Its batch's size, and whether one worker makes all of it."""
        ending = self.work.ending
        return ending and (max(ending.batching.size, len(self.results)), self.is_kept)

    def extend(self, more: Work) -> None:
        self._hand_back(len(self.results), len(self.results) + len(more.inputs))
        self.results += [PENDING] * len(more.inputs)
        self._unfinished += len(more.inputs)
        self.work.extend(more)

    def has_task(self) -> bool:
        if self.done or self._is_finishing or (self.work.is_partial and self.is_kept):
            return False
        if self.fault:
            return bool(self._unclaimed) and self._unclaimed[0][0] < self.fault.slot
        return bool(self._unclaimed) or not (self.work.is_partial or self._unfinished)

    def claim(self, most: int, may_finish: bool) -> Task:
        """`may_finish` says whether the worker can make the batch right after its samples."""
        work, task = self.work, Task((), (), ())
        if self._unclaimed:
            start, stop = self._unclaimed.pop(0)
            # After a loss, a task of one sample shows which is to blame. A run goes whole, and is cut later.
            most = 1 if min(self._losses, default=0) < FINISHING else most if work.ending else stop - start
            count = -(-(stop - start) // -(-(stop - start) // most))
            if start + count < stop:
                self._unclaimed.insert(0, (start + count, stop))
            own = slice(start, start + count)
            task = Task(work.inputs[own], work.stages[own], work.positions[own], start)
            if start in self._substitutes:
                task.attempt, route, index = self._substitutes[start]
                task.inputs, task.routes = [index], [route.stages]
        task.is_batched, is_last = bool(work.ending), self._unfinished == len(task.inputs) and not self.fault
        task.first_position = work.positions[0]
        if work.ending and is_last and not work.is_partial and (may_finish or not task.inputs):
            task.ending, self._is_finishing = work.ending, True
            for slot, sample in enumerate(self.results if len(task.inputs) < len(self.results) else ()):
                if sample is not PENDING and sample is not REJECTED:
                    task.earlier[slot], self.results[slot] = sample, HELD
        return task

    def report(self, task: Task, result: Result) -> Job | None:
        """If that cuts a run of single samples short, the rest is returned as a new job."""
        work, fault, self._is_finishing = self.work, result.fault, False
        if result.kept is not None and (result.kept or fault or not self._needs_filling()):
            self.batch, self.kept, self.done = result.batch, result.kept, True
            if fault:
                self._fail_as_a_whole(fault, task.earlier)
            return None
        for slot, sample in task.earlier.items():
            self.results[slot] = sample
        reached = task.start + len(result.samples)
        self.results[task.start : reached] = result.samples
        self._unfinished -= len(result.samples)
        if result.loss:
            reached, fault = self._lose(task, result.loss)
        if fault and not self.done:
            self._fail(reached, task.attempt, fault)
            reached += 1
        if work.sizes and not self.is_kept and not result.loss:
            work.inputs[task.start : reached] = [None] * (reached - task.start)
            self.account.release(sum(work.sizes[task.start : reached]))
        self._hand_back(reached, task.stop)
        is_short = reached and self._unclaimed[-1:] == [(reached, len(self.results))]
        rest = self._cut(reached) if is_short and not (work.ending or self.is_discarded) else None
        self.review()
        return rest

    def review(self) -> None:
        """See whether the job has ended, or needs a substitute to keep its batch from being empty."""
        if self.fault:
            self.done = self.done or not any(r is PENDING for r in self.results[: self.fault.slot])
        elif not (self.work.is_partial or self._unfinished):
            if not self.work.ending:
                self.done = True
            elif self._needs_filling():
                self._must_fill, self._unfinished = True, 1
                self._substitute(0, 1)

    def end_early(self, is_wanted: bool) -> None:
        """The stream has no more for this batch."""
        self.work.is_partial = False
        if not is_wanted:  # its samples may still fail, at their places
            self.work.ending, self.is_discarded = None, True
        self.review()

    def overflow(self, error: Exception) -> None:
        self._fail_as_a_whole(Fault(error, "batch"), {})

    def again(self) -> Job:
        """The same work, not yet started."""
        return Job(self.work, self._new_account(0), self._settings, self._name)

    def is_padding(self, slot: int) -> bool:
        """Whether that sample is there only to keep the ranks in step."""
        if not self.repeatable:
            return self.work.positions[slot] >= PADDING
        return self.work.is_padding or (slot in self._substitutes and self._settings.on_error == "drop")

    def padding_of_batch(self, size: int) -> NDArray[np.bool_]:
        if self.repeatable:  # where padding comes alone
            return np.full(size, self.is_padding(0))
        return np.array(self.work.positions) >= PADDING

    def describe(self, slot: int, sample: Any = None) -> str:
        work = self.work
        if slot in self._substitutes:
            return describe_record(*self._substitutes[slot][1:])
        if self.repeatable:
            return describe_record(work.routes[slot], work.inputs[slot])
        name = self._name(work.positions[slot])
        hint = path_hint(work.inputs[slot]) or plain_hint(work.inputs[slot]) or path_hint(sample)
        return name if hint in name else name + hint

    def _needs_filling(self) -> bool:
        return self.repeatable and bool(self.failures) and all(r is REJECTED for r in self.results)

    def _hand_back(self, start: int, stop: int) -> None:
        if start < stop:
            ranges, at = self._unclaimed, bisect.bisect(self._unclaimed, (start, stop))
            if at and ranges[at - 1][1] == start and not {start - 1, start} & self._substitutes.keys():
                start = ranges.pop(at := at - 1)[0]
            ranges.insert(at, (start, stop))

    def _lose(self, task: Task, loss: Loss) -> tuple[int, Fault | None]:
        """Start again what the worker had done. Returns where its task stands, and that sample's fault."""
        # An iterable dataset's place dies with its worker.
        can_restart, slot = self.repeatable or self.work.worker is None, loss.slot
        self._losses.append(slot)
        is_blamed = self._losses.count(slot) >= loss.most or not can_restart
        loss.is_tried_again, loss.fault.fatal = not is_blamed, loss.fault.fatal or not can_restart
        for held in [number for number, sample in enumerate(self.results) if sample is HELD and can_restart]:
            self.results[held], self._unfinished = PENDING, self._unfinished + 1
            self._hand_back(held, held + 1)
        if not is_blamed:
            return task.start, None
        if slot < 0 and self.work.ending:
            self._fail_as_a_whole(loss.fault, {})
            return task.stop, None
        loss.fault.fatal, slot = loss.fault.fatal or slot < 0, max(slot, task.start)
        if can_restart:
            self._hand_back(task.start, slot)
        else:
            self.results[task.start : slot] = [REJECTED] * (slot - task.start)
        return slot, loss.fault

    def _fail(self, slot: int, attempt: int, fault: Fault) -> None:
        work, settings = self.work, self._settings
        index = work.inputs[slot] if self.repeatable else number_at(work.positions[slot])
        index = self._substitutes[slot][2] if slot in self._substitutes else index
        placed = PlacedFault(fault, slot, self.describe(slot), attempt, index)
        fault.fatal = fault.fatal or settings.on_error == "raise" or not isinstance(fault.error, Exception)
        self.failures += [] if fault.fatal else [placed]
        self.results[slot] = REJECTED
        if fault.fatal or len(self.failures) > settings.max_failures or attempt >= MOST_ATTEMPTS:
            self.fault = self.fault if self.fault and self.fault.slot <= slot else placed
        elif self.repeatable and (settings.on_error == "replace" or self._must_fill or work.keeps_count):
            self._substitute(slot, attempt + 1)
        else:
            self._unfinished -= 1

    def _fail_as_a_whole(self, fault: Fault, samples: dict[int, Any]) -> None:
        slots = [slot for slot, result in enumerate(self.results) if result is not REJECTED] or [0]
        if isinstance(fault.error, CollateError):
            fault.error = fault.error.naming(lambda i: self.describe(slots[i], samples.get(slots[i])))
        first, fault.fatal = self.describe(slots[0], samples.get(slots[0])), True
        self.fault, self.done = (
            PlacedFault(fault, len(self.results), f"the batch that starts with {first}"),
            True,
        )

    def _substitute(self, slot: int, attempt: int) -> None:
        assert self.work.order is not None
        self._substitutes[slot] = (attempt, *self.work.order.substitute(self.work.positions[slot], attempt))
        self.results[slot] = PENDING
        self._losses = [other for other in self._losses if other != slot]  # they were another sample's
        self._hand_back(slot, slot + 1)

    def _cut(self, count: int) -> Job:
        rest = Job(self.work.cut(count), self._new_account(count), self._settings, self._name)
        del self.results[count:], self._unclaimed[-1]
        rest._losses = [slot - count if slot >= 0 else slot for slot in self._losses if not 0 <= slot < count]
        self._unfinished -= rest._unfinished
        self.account.move(sum(rest.work.sizes), rest.account)
        return rest

    def _new_account(self, offset: int) -> Account:
        old = self.account
        return Account(old.budget, old.pool, old.tenant, old.order + offset, old.ceiling)
