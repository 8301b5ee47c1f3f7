"""Runs one section of a plan: its threads, its watchdog, and its results in order."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any, Protocol

from headrace.core.context import active
from headrace.core.sizes import KiB
from headrace.engine import sprint
from headrace.engine.budget import Cancelled
from headrace.engine.cluster.cluster import Cluster
from headrace.engine.cluster.proxy import RayWorker
from headrace.engine.failures import Ledger, Limit
from headrace.engine.feeder import Feeder
from headrace.engine.handoff import Courier
from headrace.engine.job import MOST_ATTEMPTS, Job
from headrace.engine.processes.crew import Crew
from headrace.engine.processes.proxy import ProcessWorker
from headrace.engine.queue import JobQueue
from headrace.engine.stats import Meter
from headrace.engine.worker import Worker
from headrace.plan.schedule import Work
from headrace.plan.stages import REJECTED

# Smaller deliveries are not worth tracking as the user's bytes.
_SMALLEST_TRACKED = 64 * KiB


class Watched(Protocol):
    def activity(self) -> object: ...
    def give_up(self, thread: threading.Thread, limit: Limit) -> bool: ...


class Station:
    def __init__(
        self,
        queue: JobQueue,
        meter: Meter,
        ledger: Ledger,
        courier: Courier | None,
        crew: Crew | Cluster | None,
    ) -> None:
        """Only the last station has a courier, and only one whose maps run elsewhere a crew."""
        self.crew = crew
        self.queue = queue
        self.feeder: Feeder | None = None
        self.threads: dict[Watched, threading.Thread] = {}
        self._meter = meter
        self._ledger = ledger
        self._courier = courier
        self._lock = queue.budget.lock
        self._inline_worker: Worker | None = None
        plain = queue.settings.inline and queue.settings.on_error == "raise"
        self._may_sprint = (
            plain and queue.planner and queue.planner.may_sprint and not (courier and courier.last_step)
        )
        self._waited = 0.0
        self._stalls: dict[Watched, tuple[object, float]] = {}

    def start(self) -> None:
        if self.queue.settings.inline:
            self._inline_worker = self._new_worker(0)
            return
        if self.crew:
            self.crew.start()
        if self.feeder:
            self._spawn(self.feeder, self.feeder.serve, "feeder")
        for number in range(self.queue.settings.workers):
            self._spawn_worker(number)

    def outputs(self) -> Iterator[tuple[int, int, Any]]:
        """Each result with its position, and the position that a resumed pipeline would start at."""
        while True:
            if self._may_sprint and (work := self._work_to_sprint()):
                yield work.positions[0], work.end, self._sprint(work)
                continue
            if (job := self._take()) is None:
                return
            try:
                if job.work.batching:
                    if planner := self.queue.planner:
                        planner.took(job.work, job.value is REJECTED)
                    self._raise_or_record(job)
                    if job.value is not REJECTED:
                        yield job.work.positions[0], job.work.end, self._release_batch(job)
                else:
                    yield from self._single_samples(job)
            finally:
                self._close_account(job)

    def _work_to_sprint(self) -> Work | None:
        planner = self.queue.planner
        if planner is None or self.queue.closed or not sprint.is_worthwhile(self.queue):
            return None
        planner.refill()
        if work := planner.next_work():
            planner.took(work, empty=False)
        return work

    def _sprint(self, work: Work) -> Any:
        assert self._inline_worker and self._courier
        return self._courier.deliver(sprint.sprint(work, self.queue, self._inline_worker.space, self._meter))

    def _release_batch(self, job: Job) -> Any:
        # No name in `outputs` may refer to the batch: a paused generator would keep it alive.
        batch, job.value = job.value, REJECTED
        if self._courier:
            self._meter.batches += 1
            self._meter.samples += job.work.samples or job.samples
            if job.account.used >= _SMALLEST_TRACKED:
                self.queue.pool.lend(batch)
            batch = self._courier.deliver(batch, following=self._following_batch)
        self._close_account(job)
        return batch

    def _following_batch(self) -> Any:
        with self._lock:
            jobs = self.queue.jobs
            return jobs[0].value if jobs and jobs[0].done else REJECTED

    def _single_samples(self, job: Job) -> Iterator[tuple[int, int, Any]]:
        results, courier, meter = job.results, self._courier, self._meter
        tracked = courier and job.account.used >= _SMALLEST_TRACKED * len(results)
        troubled = job.failures or job.fault
        after = self.queue.planner.after if self.queue.planner else (1).__add__
        if courier and courier.mark:
            results[:] = [courier.mark(value, job.is_padding(slot)) for slot, value in enumerate(results)]
        results.reverse()
        for slot, position in enumerate(job.work.positions):
            if troubled:
                self._raise_or_record(job, slot)
            if results[-1] is REJECTED:
                results.pop()
                continue
            if len(results) == 1:
                self._close_account(job)
            if tracked:
                self.queue.pool.lend(results[-1])
            if courier:
                meter.samples += 1
                yield position, after(position), courier.deliver(results.pop())
            else:
                yield position, after(position), results.pop()

    def _raise_or_record(self, job: Job, only_slot: int | None = None) -> None:
        fault, ledger = job.fault, self._ledger
        for failure in sorted(job.failures, key=lambda failure: (failure.slot, failure.attempt)):
            if only_slot in (None, failure.slot) and not (
                fault and fault.fatal and failure.slot > fault.slot
            ):
                self._meter.failures += 1
                ledger.record(failure)
        if fault and only_slot in (None, fault.slot):
            if fault.fatal:
                raise fault.to_raise(ledger.epoch)
            raise ledger.too_many(f"{MOST_ATTEMPTS} substitutes in a row failed")

    def _close_account(self, job: Job) -> None:
        if not job.account.closed:
            with self._lock:
                job.account.close()

    def _take(self) -> Job | None:
        queue, self._waited = self.queue, 0.0
        if queue.planner:
            queue.planner.refill()
        with self._lock:
            queue.begin_waiting()
            if queue.planner and queue.planner.assigns_workers:
                queue.call_worker()
            try:
                while not queue.can_take():
                    if self._inline_worker:
                        self._work_inline(self._inline_worker)
                    else:
                        self._wait_and_watch()
            finally:
                queue.consumer_waiting = False
            return queue.take()

    def _work_inline(self, worker: Worker) -> None:
        task = self.queue.claim()
        if self.queue.can_take():
            return
        self._lock.release()
        try:
            if task:
                worker.do(task)
            elif self.feeder:
                self.feeder.feed_one()
        finally:
            self._lock.acquire()

    def _wait_and_watch(self) -> None:
        """Time is counted in ticks of waiting, so a suspended process blames no sample when it wakes."""
        queue, timeout, patience = self.queue, self.queue.settings.timeout, self.queue.settings.patience
        tick = min(1, timeout or 1, patience or 1) / 4
        began = perf_counter()
        queue.head_ready.wait(tick)
        if queue.can_take():
            return
        queue.pace.light = False
        queue.call_worker()
        if active.context:
            active.context.pulses += 1  # this loader feeds another, and watches its own workers
        elapsed = min(perf_counter() - began, 2 * tick)
        self._waited += elapsed
        for watched in list(self.threads):
            activity, (before, stalled) = watched.activity(), self._stalls.get(watched, (None, 0.0))
            stalled = stalled + elapsed if activity is not None and activity == before else 0.0
            self._stalls[watched] = activity, stalled
            if timeout and stalled >= timeout:
                self._give_up(watched, Limit(timeout))
            elif patience and self._waited >= patience and activity is not None and self._delays(watched):
                self._give_up(watched, Limit(patience, on_batch=True))

    def _delays(self, watched: Watched) -> bool:
        jobs = self.queue.jobs
        return isinstance(watched, Worker) and bool(jobs) and watched.is_working_on(jobs[0])

    def _give_up(self, watched: Watched, limit: Limit) -> None:
        self._waited = 0.0
        del self._stalls[watched]
        if watched.give_up(self.threads[watched], limit):
            del self.threads[watched]
            if isinstance(watched, Worker):
                self._spawn_worker(watched.number)

    def _new_worker(self, number: int) -> Worker:
        last_step = self._courier.last_step if self._courier else None
        arguments = self.queue, self._meter, self._ledger.epoch, last_step
        if isinstance(self.crew, Cluster):
            return RayWorker(*arguments, self.crew, number)
        return ProcessWorker(*arguments, self.crew, number) if self.crew else Worker(*arguments)

    def _spawn_worker(self, number: int) -> None:
        worker = self._new_worker(number)
        self._spawn(worker, worker.serve, "worker")

    def _spawn(self, watched: Watched, serve: Callable[[], None], role: str) -> None:
        def guarded() -> None:
            try:
                serve()
            except Cancelled:
                pass
            except BaseException as error:  # a fault of the engine's own must not become a hang
                with self._lock:
                    self.queue.close(error)

        thread = threading.Thread(target=guarded, name=f"headrace-{role}", daemon=True)
        thread.start()
        self.threads[watched] = thread
