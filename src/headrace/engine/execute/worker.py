"""A worker: claims tasks, has a transport run them, and reports their results."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from time import perf_counter, thread_time
from typing import Any

from headrace.core.context import Cancelled
from headrace.core.footprint import footprint
from headrace.engine.execute.context import CANCEL, SLOT
from headrace.engine.execute.local import LocalContext
from headrace.engine.execute.transport import Transport
from headrace.engine.run.stats import Meter
from headrace.engine.schedule.failures import Limit, stack_of
from headrace.engine.schedule.job import Job
from headrace.engine.schedule.scheduler import Scheduler
from headrace.engine.schedule.task import IDLE, TOGETHER, Fault, Loss, Result, Task
from headrace.plan.stages import REJECTED

# Applied to each finished batch, in this process.
LastStep = Callable[[Result, LocalContext], Any]


class Worker:
    def __init__(
        self,
        number: int,
        scheduler: Scheduler,
        transport: Transport,
        context: LocalContext,
        meter: Meter,
        last_step: LastStep | None,
    ) -> None:
        self.number = number
        self.context = context
        self._scheduler, self._transport, self._meter, self._last_step = (
            scheduler,
            transport,
            meter,
            last_step,
        )
        self._lock = scheduler.budget.lock
        # Whoever clears it, this thread or the watchdog, reports on it.
        self._claim: tuple[Job, Task] | None = None

    def serve(self) -> None:
        """Do tasks until the scheduler closes."""
        scheduler, job = self._scheduler, None
        with self._transport.serving():
            while not (scheduler.closed or self.context.progress[CANCEL]):
                with self._lock:
                    self._claim = scheduler.claim(self.number, self._transport.keeps_batches, job)
                    if not self._claim:
                        is_short = scheduler.short_of_memory or scheduler.closed
                        signal, job = scheduler.budget.changed if is_short else scheduler.work_ready, None
                        ticket = None if scheduler.closed else signal.ticket()
                if self._claim:
                    job = self._claim[0].serial
                    self.do(self._claim)
                elif ticket:
                    began = perf_counter()
                    signal.wait(ticket, 0.25 if is_short else -1)
                    if is_short and scheduler.consumer_waiting:
                        self._meter.blocked_seconds += perf_counter() - began

    def do(self, claim: tuple[Job, Task]) -> None:
        context, scheduler, (job, task) = self.context, self._scheduler, claim
        self._claim, context.job, context.columns = claim, job, job.columns
        context.notes = scheduler.notes.for_task(scheduler.pace.peak, scheduler.inbox.ceiling)
        # Reading a thread's CPU time is a system call, which quick samples would feel.
        began, cpu = perf_counter(), None if scheduler.pace.light else thread_time()
        try:
            with contextlib.suppress(Cancelled):
                result = self._transport.run(task, context)
                if self._last_step and result.batch is not REJECTED:
                    self._take_last_step(self._last_step, result)
                figures, seconds = result.figures, perf_counter() - began
                figures.blocked_seconds, context.blocked_seconds = context.blocked_seconds, 0.0
                if not figures.seconds:  # a worker elsewhere has measured its own
                    figures.seconds = seconds - figures.blocked_seconds
                    figures.cpu_seconds = figures.seconds if cpu is None else thread_time() - cpu
                with self._lock:
                    if self._claim:
                        self._report(result)
        finally:
            self._claim, context.progress[SLOT] = None, IDLE
            context.end_sample()
            context.columns = context.job = context.result = None  # type: ignore[assignment]

    def _take_last_step(self, last_step: LastStep, result: Result) -> None:
        try:
            result.batch = last_step(result, self.context)
            self.context.hold(footprint(result.batch))
        except Exception as error:
            result.batch, result.fault = REJECTED, Fault(error, "batch")

    def _report(self, result: Result) -> None:
        assert self._claim
        (job, task), self._claim = self._claim, None
        self.context.release_scratch()
        self._meter.add(result.figures)
        self._scheduler.report(job, task, result)

    # For the watchdog, which holds the lock

    def is_working_on(self, job: Job) -> bool:
        return self._claim is not None and self._claim[0] is job

    def activity(self) -> object:
        """Equal for as long as one sample is being worked on; None if none is."""
        claim, context = self._claim, self.context
        slot = self._transport.slot(context) if claim and not context.is_blocked else None
        return (
            None
            if claim is None or slot is None
            else (claim[0].serial, claim[1].attempt, slot, context.pulses)
        )

    def give_up(self, thread: threading.Thread, limit: Limit) -> bool:
        """Report the sample in progress as timed out. Returns whether the thread has to be replaced."""
        context, slot = self.context, self.context.progress[SLOT]
        if self._transport.give_up(limit) or not self._claim or slot == IDLE:
            return False
        (job, task), context.progress[CANCEL] = self._claim, 1
        if context.may_write_rows and job.columns:
            job.columns.unsafe = True
        fault = Fault(limit.error(stack_of(thread)), context.stage.name)
        if slot == TOGETHER:
            self._report(Result(loss=Loss(fault, slot, 1 if limit.on_batch else 2)))
        elif slot < 0:
            self._report(Result(fault=fault, kept=0))
        else:
            self._report(Result(context.result.samples[: slot - task.start], fault))
        self._transport.abandon()
        return True
