"""The thread that stands for a worker process: it passes tasks on, and answers for memory and death."""

from __future__ import annotations

import contextlib
import sys
import threading
import weakref
from collections.abc import Sequence
from time import monotonic, perf_counter
from typing import Any

from headrace.core.errors import BudgetError, log
from headrace.core.footprint import footprint
from headrace.engine.arena import AVAILABLE
from headrace.engine.budget import Cancelled
from headrace.engine.failures import Fault, Limit, WorkerDied
from headrace.engine.job import HELD, Job, Task
from headrace.engine.placement import CANCEL, SLOT, STAGE
from headrace.engine.processes import wire
from headrace.engine.processes.crew import Crew
from headrace.engine.processes.grants import grant
from headrace.engine.processes.messages import Order, Refusal, Reply, WantsHead, WantsStamp
from headrace.engine.processes.process import WorkerProcess
from headrace.engine.queue import JobQueue
from headrace.engine.stats import Meter
from headrace.engine.worker import FINISHING, LastStep, Worker
from headrace.plan.stages import REJECTED

# How long a child gets to finish a sample that is no longer wanted.
_GRACE_SECONDS = 1.0
_LEAST_START_SECONDS = 120.0
# Deaths for which no sample is to blame, in one batch.
_MOST_DEATHS = 8
_LOST = (EOFError, OSError)


class ProcessWorker(Worker):
    keeps_batches = True

    def __init__(
        self, queue: JobQueue, meter: Meter, epoch: int, last_step: LastStep | None, crew: Crew, number: int
    ) -> None:
        super().__init__(queue, meter, epoch, last_step)
        self.number = number
        self._crew = crew
        self._post = crew.posts[number]
        self._listening: WorkerProcess | None = None
        self._expired: Limit | None = None
        self._orders = self._expired_slot = 0
        # The job whose samples the process holds.
        self._holding: weakref.ref[Job] | None = None

    def serve(self) -> None:
        post = self._post
        try:
            with post.lock:
                with contextlib.suppress(*_LOST):
                    self._greet()  # so that every worker starts up at once
                super().serve()
        finally:
            if not self._crew.lasting and post.lock.acquire(blocking=False):
                post.vacate(gently=True)
                post.lock.release()

    def activity(self) -> object:
        process = self._listening
        if process is None:
            return super().activity()
        return (self._orders, process.board[SLOT]) if process.is_ready and not self.space.blocked else None

    def give_up(self, thread: threading.Thread, limit: Limit) -> bool:
        if (process := self._listening) is None:
            return super().give_up(thread, limit)
        if self._expired:  # it is blocked in the middle of a message
            process.interrupt()
        self._expired_slot, self._expired = process.board[SLOT], limit
        return False

    def _finish(self, task: Task) -> None:
        if task.job.owner is None:
            super()._finish(task)
        else:
            self._load(task)

    def _load(self, task: Task) -> None:
        crew, began = self._crew, perf_counter()
        probing = self._await_turn(task.job)
        try:
            # Without a board in shared memory, only a task of one sample shows which one a worker died on.
            self._exchange(task, 1 if probing or not AVAILABLE else len(task.inputs), began)
        finally:
            self._listening = self._expired = None
            with self._lock:
                self.space.release_scratch()
                if probing:
                    crew.probing, crew.scratch = False, crew.scratch or 0
                    self._queue.budget.changed.notify_all()

    def _await_turn(self, job: Job) -> bool:
        """Whether this task is the first, which runs alone to show how much scratch a sample needs."""
        crew, queue = self._crew, self._queue
        if crew.scratch is not None:
            return False
        with self._lock:
            while crew.scratch is None and (crew.probing or not queue.jobs or job is not queue.jobs[0]):
                if job.account.closed:
                    raise Cancelled
                queue.budget.changed.wait(0.25)
            crew.probing = crew.probing or crew.scratch is None
            return crew.scratch is None

    def _exchange(self, task: Task, count: int, began: float) -> None:
        job, space = task.job, self.space
        try:
            process, fault = self._ready_process(job)
            if fault is None:
                data, fault = self._order(task, count)
            if fault:
                return self._report(task, 0, fault)
            process.board[CANCEL] = 0
            self._orders += 1
            self._listening = process
            process.connection.send_bytes(data)
            while not isinstance(message := self._hear(process, job), Reply):
                process.connection.send(self._answer(message))
        except _LOST:
            return self._recover(task)
        self._listening = None
        for name, seconds in message.times.items():
            space.times[name] += seconds
        for part, seconds in message.parts.items():
            space.parts[part] += seconds
        space.notices |= message.notices
        space.new_notes, space.wanted_room = message.notes, message.wanted_room
        with self._lock:
            space.release_scratch()
            space.file_notes(self._queue.pool)
            self._crew.scratch = max(message.scratch, (self._crew.scratch or 0) * 15 // 16)
            self._queue.pace.saw_task(message.done, sum(message.times.values()))
            self._meter.add_work(space, perf_counter() - began, message.cpu_seconds)
        if not job.account.closed:
            self._accept(task, message)
        return None

    def _answer(self, request: Any) -> Any:
        if not isinstance(request, (WantsHead, WantsStamp)):
            return grant(self.space, request)
        try:
            if isinstance(request, WantsStamp):
                return self.space.stamp_for(request.slot, request.url)
            head = self.space.head_for(request.slot, request.url, lambda: self._expired is not None)
        except Cancelled:
            return Refusal(None, True)
        except Exception as error:
            return Refusal(error, False)
        return head and tuple(head)

    def _greet(self) -> WorkerProcess:
        post, crew = self._post, self._crew
        process = post.process = post.process or crew.new_process()
        if not process.is_greeted:
            process.is_greeted = True
            process.greet(self.number, crew.headroom, crew.pickled_brief)
        return process

    def _ready_process(self, job: Job) -> tuple[WorkerProcess, Fault | None]:
        process = self._greet()
        if process.is_ready:
            return process, None
        settings = self._queue.settings
        seconds = settings.patience or max(settings.timeout or float("inf"), _LEAST_START_SECONDS)
        deadline, fault = monotonic() + seconds, None
        while not process.has_spoken():
            if job.account.closed:
                raise Cancelled
            if monotonic() > deadline:
                error = Limit(seconds, on_batch=bool(settings.patience)).error(process.stack_now())
                fault = Fault(error, "starting the worker process", fatal=True)
                break
        else:
            if problem := process.connection.recv():
                fault = problem.as_fault()
        process.is_ready = fault is None
        if fault:
            self._post.vacate(gently=False)
        return process, fault

    def _order(self, task: Task, count: int) -> tuple[bytes, Fault | None]:
        """The pickled order for the task's first samples, or the fault of the very first."""
        job, work, crew = task.job, task.job.work, self._crew
        routes = task.stages[:count]
        with self._lock:
            earlier, self._holding = self._holding and self._holding(), weakref.ref(job)
            if earlier and earlier is not job and earlier.owner is not None and not earlier.done:
                earlier.lose_held()  # a process keeps the samples of one job only
            allowance = self.space.hold_scratch(crew.scratch or 0)
            ending = None
            if work.batching and job.owner is not None and job.sealed and job.unfinished == len(routes):
                ending = crew.ending_numbers[work.batching, work.batch_stages], work.positions[0]
        try:
            inputs = [
                route[0].fn(value) if route and route[0].is_lookup else value
                for route, value in zip(routes, task.inputs, strict=False)
            ]
            order = Order(
                *(job.serial, self.space.seed, self.space.epoch, task.start, inputs),
                *([crew.route_numbers[route] for route in routes], task.positions[:count], task.attempt),
                rows=job.columns.rows if job.columns and AVAILABLE else 0,
                holds=job.owner is not None,
                ending=ending,
                allowance=allowance,
                most_bytes=self._queue.pace.run_bytes if job.owner is None else sys.maxsize,
                has_room=self.space.has_room,
                memo=self._queue.pool.memo.place,
            )
            return wire.dump_for_child(order, by_value=crew.context is None), None
        except Exception as error:
            if count > 1:  # close in on the sample
                return self._order(task, count // 2)
            return b"", Fault(error, "passing it to a worker process")

    def _hear(self, process: WorkerProcess, job: Job) -> Any:
        deadline = None
        while not self._expired:
            if process.has_spoken():
                return process.connection.recv()
            if job.account.closed:
                process.board[CANCEL] = 1
                deadline = deadline or monotonic() + _GRACE_SECONDS
                if monotonic() > deadline or (self._queue.closed and not self._crew.lasting):
                    break
        raise EOFError

    def _accept(self, task: Task, reply: Reply) -> None:
        job, done = task.job, reply.done
        fault = reply.problem.as_fault() if reply.problem else None
        results: Sequence[Any] = [HELD] * done
        value = REJECTED
        try:
            if reply.results is not None:
                value = wire.load_result(reply.results, job.shared)
                results = results if reply.finished else value
        except Exception as error:
            done, fault = (
                done * reply.finished,
                Fault(error, "receiving it from the worker process", fatal=True),
            )
        if reply.loose_bytes and (overflow := self._charge(job, reply.loose_bytes)):
            done, fault = 0, overflow
        if job.done:
            return
        job.results[task.start : task.start + done] = results[:done]
        if reply.finished:
            self._accept_batch(job, value, reply.kept, fault)
            return
        if exhausted := fault is not None and self._crew.explain_cap(fault.error):
            self._post.vacate(gently=False)
        self._report(task, done, fault, lost=exhausted)

    def _accept_batch(self, job: Job, value: Any, kept: int, fault: Fault | None) -> None:
        job.samples = kept
        job.shared.clear()
        if job.columns:
            job.columns.clear()
        try:
            self._hold(footprint(value))
            if self._last_step and value is not REJECTED:
                value = self._last_step(value, self.space)
                self._hold(footprint(value))
        except BudgetError as error:
            fault = fault or Fault(error, "batch")
        with self._lock:
            job.value = REJECTED if fault else value
            self._report_finished(job, fault)

    def _report(self, task: Task, done: int, fault: Fault | None, lost: bool = False) -> None:
        job = task.job
        with self._lock:
            if fault and not task.inputs:
                return self._report_finished(job, fault)
            if fault and lost and not job.can_restart:
                fault.fatal = True
            elif lost:
                job.lose_held()
            self._queue.report(task, task.start + done, fault)
        return None

    def _recover(self, task: Task) -> None:
        """The process died or ran out of time. Start the task again, without the sample that is to blame."""
        job, process, expired = task.job, self._post.process, self._expired
        if process is None:
            raise  # none could be started
        slot, number = self._expired_slot if expired else process.board[SLOT], process.board[STAGE]
        if not AVAILABLE and process.is_ready:
            slot = task.start if task.inputs else FINISHING
        if job.account.closed:
            return self._post.vacate(gently=False)
        if expired:
            error: Exception = expired.error(process.stack_now())
        else:
            fate = process.fate()
            stack = f". It was at:\n{words}" if (words := process.last_words()) else ""
            error = WorkerDied(f"worker process {self.number} (pid {process.pid}) {fate}{stack}")
        self._post.vacate(gently=False)
        in_sample = task.start <= slot < task.stop
        stages = task.stages[slot - task.start] if in_sample else job.work.batch_stages
        name = next(
            (s.name for s in stages if s.number == number), "collate" if slot == FINISHING else "a worker"
        )
        with self._lock:
            job.deaths.append(slot)
            repeated = job.deaths.count(slot) >= (2 if in_sample or slot == FINISHING else _MOST_DEATHS)
            blamed = expired or repeated or not job.can_restart
            if blamed and not in_sample:
                if job.work.batching:
                    return self._report_finished(job, Fault(error, name))
                return self._queue.report_loss(task, task.start, Fault(error, name, fatal=True))
            if not blamed:
                log.warning("headrace: %s; trying again", str(error).partition(". It was at")[0])
                return self._queue.report_loss(task, task.start, None)
            fault = Fault(error, name, fatal=not job.can_restart)
            return self._queue.report_loss(task, slot, fault)
