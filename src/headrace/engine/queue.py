"""One section's jobs, in order: who opens them, when they may start, and when they give way.

Every method expects the budget's lock to be held.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from headrace.engine.budget import Account, Cancelled, DoesNotFit, Signal
from headrace.engine.buffers import Pool
from headrace.engine.failures import Fault
from headrace.engine.job import PENDING, Job, Task
from headrace.engine.overflow import batch_overflow
from headrace.engine.pace import Pace
from headrace.engine.settings import Settings
from headrace.io.read_ahead import ReadAhead
from headrace.plan.schedule import Planner, Schedule, Work
from headrace.plan.stages import REJECTED
from headrace.plan.stream import Section

_PREPAYMENT = 4096
_MOST_PLANNED = 512


class JobQueue:
    def __init__(
        self,
        pool: Pool,
        settings: Settings,
        pace: Pace,
        ceiling: int,
        name: Callable[[int], str],
        planner: Planner | None = None,
    ) -> None:
        self.pool = pool
        self.budget = pool.budget
        self.settings = settings
        self.pace = pace
        self._ceiling = ceiling
        self._name = name
        self.planner = planner
        self.jobs: deque[Job] = deque()
        # Work that was planned early, for the sake of its files.
        self._planned: deque[Work] = deque()
        self.read_ahead = ReadAhead(pool, self) if planner is None or isinstance(planner, Schedule) else None
        self.downstream: JobQueue | None = None
        self._work_ready = threading.Condition(self.budget.lock)
        self.head_ready = Signal(self.budget.lock)
        self._room = Signal(self.budget.lock)
        self.turn = threading.Lock()
        self.ended = self.closed = False
        # Raised after the last job, or at once if the engine itself broke.
        self.last_error: BaseException | None = None
        self.consumer_waiting = self.short_of_memory = False
        self._parked = False
        self._has_owners = bool(planner and planner.assigns_workers)
        self._samples = self._sleepers = 0
        self._batch_size: int | None = None
        self._served = self.budget.served

    # As the budget's tenant

    @property
    def last_served(self) -> int:
        return self.downstream.last_served if self.downstream else self._served

    def is_urgent(self, account: Account) -> bool:
        return bool(self.jobs) and self.jobs[0].account is account and self._is_awaited()

    def give_way(self, account: Account) -> bool:
        own = account.tenant is self
        for i in reversed(range(len(self.jobs))):
            job = self.jobs[i]
            if (own and job.account.order <= account.order) or self.is_urgent(job.account):
                break
            if job.repeatable and job.account.reserved:
                job.account.close()
                self.jobs[i] = job.again()
                self._parked = self._parked or not own
                self.call_worker()
                return True
        return False

    def _is_awaited(self) -> bool:
        below = self.downstream
        return self.consumer_waiting and (
            below is None or (below._is_awaited() and not (below.jobs and below.jobs[0].sealed))
        )

    # For the read-ahead

    def coming(self) -> Iterator[tuple[Work, int]]:
        for job in self.jobs:
            yield from ((job.work, slot) for slot, result in enumerate(job.results) if result is PENDING)
        for work in self._planned:
            yield from ((work, slot) for slot in range(len(work.inputs)))

    def plan_further(self) -> Work | None:
        if self.planner is None or sum(len(work.inputs) for work in self._planned) >= _MOST_PLANNED:
            return None
        if work := self.planner.next_work(self.pace.task_size):
            self._planned.append(work)
        return work

    # For workers

    def claim(self, worker: int = 0, keeps_batches: bool = False) -> Task | None:
        """The earliest task that this worker can start now.

        A worker that `keeps_batches` takes whole those that the user's code will finish.
        """
        self.short_of_memory = False
        number = 0
        while number < len(self.jobs) or self._open_planned():
            job, number = self.jobs[number], number + 1
            if not job.has_task():
                if job.fault:
                    return None
            elif not self._admit(job):
                self.short_of_memory = True
                return None
            elif job.owner in (None, worker):
                work = job.work
                if keeps_batches and work.batching and (work.batching.collate or work.batch_stages):
                    job.owner, self._has_owners = worker, True
                task = job.claim(self.pace.task_size if job.owner is None else len(job.results))
                if work.worker is None:
                    self.call_worker()  # there may be more
                return task
        return None

    def report(self, task: Task, reached: int, fault: Fault | None = None) -> None:
        job = task.job
        if job.account.closed or job.done:
            return
        if self.read_ahead and self.read_ahead.is_awake:
            self.read_ahead.passed(job.work.positions[task.start : reached + bool(fault)])
        if rest := job.report(task, reached, fault):
            self.jobs.insert(self.jobs.index(job) + 1, rest)
        self.review(job)

    def report_loss(self, task: Task, slot: int, fault: Fault | None) -> None:
        """A process is gone with all that it had done, at `slot` if there is a fault."""
        job = task.job
        if job.can_restart:
            job.lose_held()
            job.hand_back(task.start, slot)
            task = task.from_slot(slot)
        elif not job.done:
            job.results[task.start : slot] = [REJECTED] * (slot - task.start)
        self.report(task, slot, fault)

    def review(self, job: Job) -> None:
        if job.done:
            if not job.fault:  # after a fault, another process may still be writing to them
                job.shared.clear()
            job.account.settle()
            self.pace.saw_job(job.account.peak, job.account.used)
            if job is self.jobs[0]:
                self.head_ready.notify_all()

    def sleep(self) -> None:
        """Wait until there may be a task."""
        self._sleepers += 1
        self._work_ready.wait()

    def call_worker(self) -> None:
        all_asleep = self._sleepers >= self.settings.workers
        if self._sleepers and self._has_owners:
            self._sleepers = 0
            self._work_ready.notify_all()
        elif self._sleepers and (all_asleep or not self.pace.light):
            self._sleepers -= 1
            self._work_ready.notify()

    def _open_planned(self) -> bool:
        planner = self.planner
        # A planner that assigns workers sets its own depth.
        if planner is None or self.ended or self.closed or not (planner.assigns_workers or self._has_room()):
            return False
        complete = planner.is_complete
        is_new = not self._planned
        work = planner.next_work(self.pace.task_size) if is_new else self._planned.popleft()
        if work is None:
            if complete:
                self.end()
            return False
        if is_new and self.read_ahead and self.read_ahead.is_awake:
            self.read_ahead.offer(work, range(len(work.inputs)))
        self._open(work)
        self._samples += len(work.inputs)
        return True

    def _open(self, work: Work) -> Job:
        self._batch_size = work.batching.size if work.batching else None
        job = Job(work, Account(self.pool, self, self._samples, self._ceiling), self.settings, self._name)
        self.jobs.append(job)
        return job

    def _has_room(self) -> bool:
        return len(self.jobs) < self.pace.depth(self._batch_size)

    def _admit(self, job: Job) -> bool:
        if not job.admitted:
            peak = self.pace.peak
            # A stream's batch cannot be taken back, so it does not start ahead on a blind guess.
            blind = peak is None and job.work.batching and not job.repeatable and job is not self.jobs[0]
            if not blind and (self.consumer_waiting or not self._parked):
                job.admitted = job.account.try_promise(min(peak or 0, self._ceiling))
            job.admitted = job.admitted or self.is_urgent(job.account)
        return job.admitted

    # For a stream's feeder

    def put(self, section: Section, position: int, value: Any, size: int) -> None:
        """Add a sample, once there is room for it."""
        job = self._job_to_fill(section)
        if size > job.prepaid:
            job = self._pay_for(section, job, size)
        job.prepaid -= size
        count = job.add(position, value, size, section.stages)
        self._samples += 1
        if self.read_ahead and self.read_ahead.is_awake:
            self.read_ahead.offer(job.work, [count - 1])
        batching, pace = section.batching, self.pace
        if batching:
            job.sealed = count == batching.size
        else:
            job.sealed = count >= pace.task_size or job.account.used > pace.run_bytes
        if job.sealed or not pace.light or (count == 1 and not batching and job is self.jobs[0]):
            self.call_worker()

    def _pay_for(self, section: Section, job: Job, size: int) -> Job:
        while job.account.used + size > job.account.reserved:
            self._wait_to_add(job, size)
            job = self._job_to_fill(section)  # a worker may have claimed and sealed that one
        account = job.account
        # Small samples are paid for several at a time, which is quicker.
        payment = max(size, min(_PREPAYMENT, account.reserved - account.used))
        account.use(payment)
        job.prepaid += payment
        return job

    def _wait_to_add(self, job: Job, size: int) -> None:
        try:
            job.account.make_room(size, lambda: job.sealed)
        except DoesNotFit as error:
            raise batch_overflow(job, error.needed, still_growing=True) from None

    def _job_to_fill(self, section: Section) -> Job:
        last = self.jobs[-1] if self.jobs else None
        if self.closed or self.ended or (last and last.fault):
            raise Cancelled
        if last and not last.sealed:
            return last
        while not self._has_room():
            self._room.wait()
            if self.closed:
                raise Cancelled
        job = self._open(Work([], [], [], section.batching, section.batch_stages))
        while not self._admit(job):
            self.budget.changed.wait()
            if self.closed:
                raise Cancelled
        return job

    def end(self, error: BaseException | None = None) -> None:
        """No more jobs will come."""
        if self.ended or self.closed:
            return
        self.ended, self.last_error = True, error
        if self.jobs and not (job := self.jobs[-1]).sealed and not job.done:
            batching = job.work.batching
            job.sealed = True
            job.discarded = batching is not None and (error is not None or batching.drop_last)
            job.review()
            self.review(job)
            self.call_worker()
        self.head_ready.notify_all()

    # For the consumer

    def begin_waiting(self) -> None:
        self.consumer_waiting = True
        if self.downstream is None:
            self.budget.served += 1
            self._served = self.budget.served
        if self._parked or not self.can_take():
            self._parked = False
            self.budget.changed.notify_all()  # a waiter may now be urgent
            self.call_worker()

    def can_take(self) -> bool:
        return self.closed or (self.jobs[0].done if self.jobs else self.ended)

    def take(self) -> Job | None:
        """The finished first job, whose account the caller closes, or None after the last."""
        if self.closed:
            raise self.last_error or Cancelled()
        if not self.jobs:
            if self.last_error:
                raise self.last_error
            return None
        job = self.jobs.popleft()
        self._room.notify_all()
        self.call_worker()
        return job

    def close(self, error: BaseException | None = None) -> None:
        self.closed, self.last_error = True, error
        for job in self.jobs:
            job.account.close()
        self.jobs.clear()
        if self.read_ahead:
            self.read_ahead.close()
            self.read_ahead = None
        for condition in (self._work_ready, self.head_ready, self._room, self.budget.changed):
            condition.notify_all()
