"""Does tasks: runs samples through their stages, and turns the results into batches."""

from __future__ import annotations

import threading
from collections.abc import Callable
from time import perf_counter, thread_time
from typing import Any

from headrace.core.context import active
from headrace.core.footprint import footprint, without_wasteful_views
from headrace.core.sizes import KiB
from headrace.engine.budget import Cancelled
from headrace.engine.failures import Fault, Limit, stack_of
from headrace.engine.job import Job, Task
from headrace.engine.queue import JobQueue
from headrace.engine.stats import Meter
from headrace.engine.workspace import Workspace
from headrace.plan.stages import REJECTED, PlannedStage

# A task that has run this long hands back its other samples, so that idle workers can help.
_LONGEST_TASK_SECONDS = 0.02
# Results are charged in lumps of this size, to keep small samples away from the lock.
_LUMP = 64 * KiB
_QUICK_TO_PLAN_SECONDS, _LONGEST_TURN_SECONDS = 300e-6, 0.005
FINISHING = -1

LastStep = Callable[[Any, Workspace], Any]


class Worker:
    number = 0
    keeps_batches = False

    def __init__(self, queue: JobQueue, meter: Meter, epoch: int, last_step: LastStep | None) -> None:
        self._queue = queue
        self._meter = meter
        self._last_step = last_step
        self._lock = queue.budget.lock
        self.space = Workspace(queue.budget, queue.settings.seed, epoch)
        self.space.fetcher = queue.read_ahead
        self._task: Task | None = None
        # Holds the slot in progress. Whoever pops it, this thread or the watchdog, reports on it.
        self._live: dict[int, bool] = {}
        # Workers that plan quickly and defer the real work take turns at planning. Together they would
        # only pass the GIL to and fro at each system call.
        self._takes_turns = self._has_turn = False

    def serve(self) -> None:
        """Do tasks until the queue closes."""
        queue = self._queue
        while not self.space.abandoned:
            with self._lock:
                while not queue.closed and (task := queue.claim(self.number, self.keeps_batches)) is None:
                    if queue.short_of_memory:
                        began = perf_counter()
                        queue.budget.changed.wait(0.25)
                        if queue.consumer_waiting:
                            self._meter.blocked_seconds += perf_counter() - began
                    else:
                        queue.sleep()
                if queue.closed or task is None:
                    return
            self.do(task)
            del task

    def do(self, task: Task) -> None:
        space = self.space
        self._task, space.job, space.attempt = task, task.job, task.attempt
        space.has_room = self._queue.pool.memo.has_room(self._queue.pace.peak)
        space.columns, outer = task.job.columns, active.context
        try:
            active.context = space
            (self._load if task.inputs else self._finish)(task)
        except Cancelled:
            pass
        finally:
            active.context = outer
            self._end_turn()
            self._live.clear()
            self._task = None
            space.forget_task()
            del space.job

    def is_working_on(self, job: Job) -> bool:
        return self._task is not None and self._task.job is job

    def activity(self) -> object:
        """Equal for as long as one sample is being worked on; None if none is."""
        slots = list(self._live)
        return (id(self._task), self.space.position, slots[0]) if slots and not self.space.blocked else None

    def give_up(self, thread: threading.Thread, limit: Limit) -> bool:
        """Report the sample in progress as timed out, unless it has just finished. The lock is held.

        Returns whether the thread is lost, and has to be replaced.
        """
        task, slot = self._task, self.space.slot
        fault = Fault(limit.error(stack_of(thread)), self.space.stage.name)
        if task is None or not self._live.pop(slot, False):
            return False
        if self.space.deferred:
            self.space.run_deferred()  # the samples before it count as finished
        self.space.abandon()
        if slot == FINISHING:
            self._report_finished(task.job, fault)
        else:
            self._queue.report(task, slot, fault)
        return True

    def _load(self, task: Task) -> None:
        space, live, job = self.space, self._live, task.job
        results, process, account = job.results, space.process, job.account
        most_bytes = _LUMP if job.work.batching else min(self._queue.pace.run_bytes, _LUMP)
        slot, final, uncharged, fault = task.start, task.stop - 1, 0, None
        if self._takes_turns:
            self._has_turn = self._queue.turn.acquire(timeout=_LONGEST_TURN_SECONDS)
        space.start_task(batched=job.work.batching is not None)
        # Reading a thread's CPU time is a system call, which quick samples would feel.
        cpu, began = None if self._queue.pace.light else thread_time(), space.clock
        deadline = began + _LONGEST_TASK_SECONDS
        for value, stages, space.position in zip(task.inputs, task.stages, task.positions, strict=True):
            space.slot = slot
            space.holds_row = False
            live[slot] = True
            try:
                value, size = process(value, stages)
                uncharged += size
            except Cancelled:
                raise
            except BaseException as error:
                fault = Fault(error, space.stage.name, fatal=error is space.fatal_error)
            if not live.pop(slot, False):
                return
            if space.scratch_bytes:
                with self._lock:
                    space.release_scratch()
            if fault:
                break
            stopping = slot == final or space.clock > deadline
            if stopping or uncharged > most_bytes:
                fault, uncharged = self._charge(job, uncharged), 0
                if fault:
                    break
                stopping = stopping or (not job.work.batching and account.used > self._queue.pace.run_bytes)
            results[slot] = value
            slot += 1
            if stopping:
                break
        self._end_turn()
        self._takes_turns = space.clock - began < len(space.deferred) * _QUICK_TO_PLAN_SECONDS
        if space.deferred:
            space.run_deferred()
        with self._lock:
            seconds = perf_counter() - began
            self._queue.pace.saw_task(slot - task.start, seconds)
            self._meter.add_work(space, seconds, seconds if cpu is None else thread_time() - cpu)
            if space.new_notes or space.wanted_room:
                space.file_notes(self._queue.pool)
            self._queue.report(task, slot, fault)

    def _end_turn(self) -> None:
        if self._has_turn:
            self._has_turn = False
            self._queue.turn.release()

    def _charge(self, job: Job, size: int) -> Fault | None:
        with self._lock:
            try:
                self.space.charge(size, still_growing=True)
            except MemoryError as error:
                return Fault(error, "batch" if job.work.batching else self.space.stage.name, fatal=True)
        return None

    def _finish(self, task: Task) -> None:
        space, job = self.space, task.job
        space.slot, space.position = FINISHING, job.work.positions[0]
        began, fault = perf_counter(), None
        self._live[FINISHING] = True
        try:
            value = self._collate(job)
            for stage in job.work.batch_stages:
                if value is not REJECTED:
                    value = self._transform(stage, value, job.account.used)
                    self._hold(footprint(value))
            if self._last_step and value is not REJECTED:
                value = self._last_step(value, space)
                self._hold(footprint(value))
        except Cancelled:
            raise
        except BaseException as error:
            value, fault = REJECTED, Fault(error, space.stage.name)
        if self._live.pop(FINISHING, False):
            with self._lock:
                job.value = value
                space.release_scratch()
                seconds = perf_counter() - began
                self._meter.add_work(space, seconds, seconds)
                self._report_finished(job, fault)

    def _collate(self, job: Job) -> Any:
        batching, columns = job.work.batching, job.columns
        assert batching is not None
        slots = [slot for slot, result in enumerate(job.results) if result is not REJECTED]
        if not slots or (batching.only_full and len(slots) < batching.size):
            return REJECTED
        to_copy = job.account.used - (columns.bytes if columns and not columns.unsafe else 0)
        batch = self._transform(batching.stage, [job.results[slot] for slot in slots], to_copy)
        job.samples, job.results = len(slots), []
        job.shared.clear()
        if columns:
            columns.clear()
        self._hold(footprint(batch))
        return batch

    def _transform(self, stage: PlannedStage, value: Any, expected_bytes: int) -> Any:
        space = self.space
        space.stage = stage
        if large := expected_bytes > _LUMP:
            with self._lock:
                space.expect(expected_bytes)
        began = perf_counter()
        result = stage.apply(value, space)
        in_place = stage.stacks_in_place
        if not in_place:
            result = without_wasteful_views(result)
        space.times[stage.name] += perf_counter() - began
        if large:
            self._hold(space.job.account.used + expected_bytes if in_place else footprint((value, result)))
        return result

    def _hold(self, total: int) -> None:
        """Correct the job's account to what it really holds."""
        with self._lock:
            account = self.space.job.account
            self.space.release_scratch()
            if total > account.used:
                self.space.charge(total - account.used)
            else:
                account.release(account.used - total)

    def _report_finished(self, job: Job, fault: Fault | None) -> None:
        if not job.account.closed:
            if fault:
                job.fail_as_a_whole(fault)
            job.done = True
            self._queue.review(job)
