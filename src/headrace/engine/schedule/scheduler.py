"""One section's jobs, in order: when they open, when they may start, and when they give way.

Every method expects the budget's lock to be held.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from headrace.core.context import Cancelled
from headrace.core.errors import log
from headrace.engine.memory.budget import LAST, Account
from headrace.engine.memory.notes import NoteStore
from headrace.engine.memory.signal import Signal
from headrace.engine.schedule.job import PENDING, Job
from headrace.engine.schedule.overflow import batch_overflow
from headrace.engine.schedule.pace import Pace
from headrace.engine.schedule.task import Result, Task
from headrace.engine.settings import Settings
from headrace.io.read_ahead import ReadAhead
from headrace.plan.schedule import Planner, Work

_MOST_PLANNED = 512
_READ_AHEAD_SHARE = 1 / 4


class Scheduler:
    planner: Planner
    # The section that takes its results, unless the training loop does.
    downstream: Scheduler | None = None
    leaves_remainder = False
    # Raised after the last job, or at once if the engine itself broke.
    error: BaseException | None = None

    def __init__(
        self, notes: NoteStore, settings: Settings, pace: Pace, ceiling: int, name: Callable[[int], str]
    ) -> None:
        self.notes, self.settings, self.pace, self._name = notes, settings, pace, name
        self.budget, self.pool, self._ceiling = notes.account.budget, notes.account.pool, ceiling
        self.jobs: deque[Job] = deque()
        # Work that was planned early, for the sake of its files.
        self._planned: deque[Work] = deque()
        # A stream's items that are in no job yet.
        self.inbox = self.new_account(ceiling)
        fetches = self.new_account(int(self.budget.limit * _READ_AHEAD_SHARE))
        self.read_ahead: ReadAhead | None = ReadAhead(
            fetches, self.budget.soon, self.budget.lock, self, self.pool
        )
        self.work_ready, self.head_ready = Signal(), Signal()
        self.ended = self.closed = self.consumer_waiting = self.short_of_memory = False
        self._parked = self._has_owners = False
        self._samples, self._served = 0, self.budget.served
        self.budget.tenants.append(self)

    def new_account(self, ceiling: int, order: int = LAST) -> Account:
        """It is closed with the scheduler."""
        return Account(self.budget, self.pool, self, order, ceiling)

    # As the budget's tenant

    @property
    def last_served(self) -> int:
        return self.downstream.last_served if self.downstream else self._served

    def is_urgent(self, account: Account) -> bool:
        if account is self.inbox:
            return self._awaits_input()
        return bool(self.jobs) and self.jobs[0].account is account and self._is_awaited()

    def give_way(self, account: Account) -> bool:
        own = account.tenant is self
        for i in reversed(range(len(self.jobs))):
            job = self.jobs[i]
            if (own and job.account.order <= account.order) or self.is_urgent(job.account):
                break
            if job.repeatable and job.account.reserved:
                self.jobs[i] = job.again()
                job.account.close()
                self._parked = self._parked or not own
                self.call_worker()
                return True
        return self.read_ahead is not None and self.read_ahead.give_way(account)

    def _is_awaited(self) -> bool:
        return self.consumer_waiting and (self.downstream is None or self.downstream._awaits_input())

    def _awaits_input(self) -> bool:
        return self._is_awaited() and not (self.jobs and not self.jobs[0].work.is_partial)

    # For the read-ahead

    def coming(self) -> Iterator[tuple[int, Any]]:
        for job in self.jobs:
            yield from (job.work.record(slot) for slot, result in enumerate(job.results) if result is PENDING)
        for work in self._planned:
            yield from map(work.record, range(len(work.inputs)))

    def plan_further(self) -> list[tuple[int, Any]]:
        if self.planner.assigns_workers or sum(len(work.inputs) for work in self._planned) >= _MOST_PLANNED:
            return []
        if (work := self.planner.next_work(self.pace.task_size)) is None:
            return []
        self._planned.append(work)
        return list(map(work.record, range(len(work.inputs))))

    # For workers

    def claim(self, worker: int, keeps_batches: bool, last_job: int | None = None) -> tuple[Job, Task] | None:
        """The earliest task that this worker can start now.

        A worker that `keeps_batches` takes whole those that the user's code will finish, and goes on with its
        `last_job` first, since its process has that one's samples.
        """
        self.short_of_memory, jobs, number = False, self.jobs, 0
        for job in jobs if self._has_owners else ():
            if job.serial == last_job and job.owner == worker and job.has_task():
                return job, self._task_of(job)
        while number < len(jobs) or self._take_work():
            job, number = jobs[min(number, len(jobs) - 1)], min(number + 1, len(jobs))
            work = job.work
            if keeps_batches and job.owner is None and work.ending and work.ending.has_users_code:
                job.is_kept = self._has_owners = True
            if not (job.has_task() or work.is_partial):
                if job.fault:
                    return None
            elif not self._admit(job):
                self.short_of_memory = True
                return None
            elif job.fault and not job.has_task():
                return None
            elif job.has_task() and job.owner in (None, worker):
                job.owner = worker if job.is_kept else None
                if work.worker is None:
                    self.call_worker()  # there may be more
                return job, self._task_of(job)
        return None

    def report(self, job: Job, task: Task, result: Result) -> None:
        figures = result.figures
        if figures.notes:
            self.notes.keep(figures.notes)
        if task.inputs and not result.loss:
            self.pace.saw_task(len(result.samples), figures.seconds - figures.ending_seconds)
        if job.account.closed or job.done:
            return
        if self.read_ahead and self.read_ahead.is_awake:
            self.read_ahead.passed(task.positions[: len(result.samples) + bool(result.fault)])
        if rest := job.report(task, result):
            self.jobs.insert(self.jobs.index(job) + 1, rest)
        if result.loss and result.loss.is_tried_again and result.loss.news:
            log.warning("headrace: %s; trying again", result.loss.news)
        self._review(job)

    def call_worker(self) -> None:
        if self._has_owners:
            self.work_ready.notify()
        elif not self.pace.light or len(self.work_ready.tickets) >= self.settings.workers:
            self.work_ready.notify(1)

    def _task_of(self, job: Job) -> Task:
        pace, is_whole = self.pace, job.owner is not None or self.settings.inline
        most = len(job.results) if is_whole else pace.samples_for(len(job.results))
        task = job.claim(most, may_finish=is_whole or not pace.is_remote)
        task.leaves_remainder = self.leaves_remainder
        if not (is_whole and task.is_batched):
            task.seconds = pace.longest_task
        if not task.is_batched or (pace.is_remote and not is_whole):
            task.most_bytes = pace.run_bytes
        return task

    def _review(self, job: Job) -> None:
        if job.done:
            job.account.settle()
            self.pace.saw_job(job.account.peak, job.account.used)
            if job is self.jobs[0]:
                self.head_ready.notify()

    def _take_work(self) -> bool:
        """Open a job, or add to the last one. Returns whether any has changed."""
        planner, pace, last = self.planner, self.pace, self.jobs[-1] if self.jobs else None
        is_open = last is not None and last.work.is_partial
        has_room = (
            is_open or planner.assigns_workers or len(self.jobs) < pace.depth(last.shape if last else None)
        )
        if self.ended or self.closed or not has_room:
            return False
        is_complete, is_new = planner.is_complete, not self._planned
        work = planner.next_work(pace.task_size) if is_new else self._planned.popleft()
        if work is None:
            return is_complete and self._end(last if is_open else None)
        if is_new and self.read_ahead and self.read_ahead.is_awake:
            self.read_ahead.offer(map(work.record, range(len(work.inputs))))
        if last and is_open:
            last.extend(work)
        else:
            last = Job(work, self.new_account(self._ceiling, self._samples), self.settings, self._name)
            self.jobs.append(last)
            self._has_owners |= work.worker is not None
        self._samples += len(work.inputs)
        if work.sizes:
            self.inbox.move(sum(work.sizes), last.account)
            if last.is_kept and last.account.used > self._ceiling:
                last.overflow(batch_overflow(last, last.account.used, still_growing=True))
                self._review(last)
        return True

    def _end(self, unfilled: Job | None) -> bool:
        self.ended, self.error = True, self.planner.error
        self.head_ready.notify()
        if unfilled and not unfilled.done and (ending := unfilled.work.ending):
            unfilled.end_early(is_wanted=self.error is None and not ending.batching.drop_last)
            self._review(unfilled)
        return unfilled is not None

    def _admit(self, job: Job) -> bool:
        if not job.admitted:
            peak = self.pace.peak
            # A stream's batch cannot be taken back, so it does not start ahead on a blind guess.
            blind = peak is None and job.work.ending and not job.repeatable and job is not self.jobs[0]
            if not blind and (self.consumer_waiting or not self._parked):
                job.admitted = job.account.try_promise(min(peak or 0, self._ceiling))
            job.admitted = job.admitted or self.is_urgent(job.account)
        return job.admitted

    # For the consumer

    def begin_waiting(self) -> None:
        self.consumer_waiting = True
        if self.downstream is None:
            self._served = self.budget.served = self.budget.served + 1
        if self._parked or not self.can_take() or self.planner.assigns_workers:
            self._parked = False
            self.budget.changed.notify()  # a waiter may now be urgent
            self.call_worker()

    def can_take(self) -> bool:
        return self.closed or (self.jobs[0].done if self.jobs else self.ended)

    def take(self) -> Job | None:
        """The finished first job, whose account the caller closes, or None after the last."""
        self.consumer_waiting = False
        if self.closed or (self.error and not self.jobs):
            raise self.error or Cancelled()
        if not self.jobs:
            return None
        job = self.jobs.popleft()
        job.delivery.append(True)
        self.call_worker()
        return job

    def close(self, error: BaseException | None = None) -> None:
        """It may be called again, and then finishes what an interrupt left undone."""
        self.closed, self.error = True, error or (self.error if self.closed else None)
        if self.read_ahead:
            self.read_ahead.close()
            self.read_ahead = None
        for account in [account for account in self.budget.accounts if account.tenant is self]:
            account.close()
        self.jobs.clear()
        self._planned.clear()
        self.budget.tenants = [tenant for tenant in self.budget.tenants if tenant is not self]
        for signal in (self.work_ready, self.head_ready, self.budget.changed):
            signal.notify()
