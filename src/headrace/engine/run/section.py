"""Runs one section of a plan: its threads, its watchdog, and its results in order."""

from __future__ import annotations

import _thread
import threading
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any, Protocol

from headrace.core.context import Cancelled, active
from headrace.core.sizes import KiB
from headrace.engine.execute.worker import Worker
from headrace.engine.output.output import Output
from headrace.engine.run.stats import Meter
from headrace.engine.schedule.failures import FailureLog, Limit
from headrace.engine.schedule.job import MOST_ATTEMPTS, Job
from headrace.engine.schedule.scheduler import Scheduler
from headrace.engine.streams.feeder import Feeder
from headrace.plan.stages import REJECTED

# Smaller deliveries are not worth tracking as the user's bytes.
_SMALLEST_TRACKED = 64 * KiB


class Watched(Protocol):
    def serve(self) -> None: ...
    def activity(self) -> object: ...
    def give_up(self, thread: threading.Thread, limit: Limit) -> bool: ...


class SectionRun:
    def __init__(
        self,
        scheduler: Scheduler,
        new_worker: Callable[[int], Worker],
        meter: Meter,
        failures: FailureLog,
        output: Output | None,
    ) -> None:
        """Only the last section has an output."""
        self.scheduler, self._new_worker = scheduler, new_worker
        self._meter, self._failures, self._output = meter, failures, output
        self._lock = scheduler.budget.lock
        self.threads: dict[Watched, threading.Thread] = {}
        self._inline_worker: Worker | None = None
        # The latest job to be delivered. It holds no samples any more.
        self.latest: Job | None = None
        # The batches or single samples that `outputs` has passed, including those that were left out.
        self.steps = 0
        self._waited = 0.0
        self._stalls: dict[Watched, tuple[object, float]] = {}

    @property
    def feeder(self) -> Feeder | None:
        planner = getattr(self.scheduler, "planner", None)
        return planner if isinstance(planner, Feeder) else None

    @property
    def has_threads(self) -> bool:
        return any(thread.is_alive() for thread in self.threads.values())

    def start(self) -> None:
        if self.scheduler.settings.inline:
            self._inline_worker = self._new_worker(0)
        else:
            workers = map(self._new_worker, range(self.scheduler.settings.workers))
            self._spawn([*filter(None, [self.feeder]), *workers])

    def close(self) -> None:
        """The lock is held."""
        self.scheduler.close()
        if self.feeder:
            self.feeder.wake()

    def outputs(self) -> Iterator[tuple[int, int, Any]]:
        """Each result with its position, and the position that a resumed pipeline would start at."""
        while job := self._take():
            self.latest = job if self._inline_worker else None
            try:
                if job.work.ending or job.is_discarded:
                    self.steps += 1
                    self.scheduler.planner.took(job.work, job.batch is REJECTED)
                    self._raise_or_record(job)
                    if job.batch is not REJECTED:
                        yield job.work.positions[0], job.work.end, self._release_batch(job)
                else:
                    yield from self._single_samples(job)
            finally:
                self._close_account(job)

    def _release_batch(self, job: Job) -> Any:
        # No name in `outputs` may refer to the batch: a paused generator would keep it alive.
        batch, job.batch, job.results, job.columns = job.batch, REJECTED, [], None
        if self._output:
            self._meter.batches += 1
            self._meter.samples += job.work.samples or job.kept
            if job.account.used >= _SMALLEST_TRACKED:
                self.scheduler.pool.lend(batch)
            batch = self._output.deliver(batch, following=self._following_batch)
        self._close_account(job)
        return batch

    def _following_batch(self) -> Any:
        with self._lock:
            jobs = self.scheduler.jobs
            return jobs[0].batch if jobs and jobs[0].done else REJECTED

    def _single_samples(self, job: Job) -> Iterator[tuple[int, int, Any]]:
        results, output, meter, after = job.results, self._output, self._meter, self.scheduler.planner.after
        tracked = output and job.account.used >= _SMALLEST_TRACKED * len(results)
        troubled = job.failures or job.fault
        if output and output.mark:
            results[:] = [output.mark(value, job.is_padding(slot)) for slot, value in enumerate(results)]
        results.reverse()
        for slot, position in enumerate(job.work.positions):
            self.steps += 1
            if troubled:
                self._raise_or_record(job, slot)
            if results[-1] is REJECTED:
                results.pop()
                continue
            if len(results) == 1:
                self._close_account(job)
            if tracked:
                self.scheduler.pool.lend(results[-1])
            meter.samples += output is not None
            yield position, after(position), output.deliver(results.pop()) if output else results.pop()

    def _raise_or_record(self, job: Job, only_slot: int | None = None) -> None:
        last, failures = job.fault, self._failures
        for failure in sorted(job.failures, key=lambda failure: (failure.slot, failure.attempt)):
            if only_slot in (None, failure.slot) and not (
                last and last.fault.fatal and failure.slot > last.slot
            ):
                self._meter.failures += 1
                failures.record(failure)
        if last and only_slot in (None, last.slot):
            if last.fault.fatal:
                raise last.to_raise(failures.epoch)
            raise failures.too_many(f"{MOST_ATTEMPTS} substitutes in a row failed")

    def _close_account(self, job: Job) -> None:
        if not job.account.closed:
            self.scheduler.budget.soon(job.account.close)

    def _take(self) -> Job | None:
        scheduler, worker, self._waited = self.scheduler, self._inline_worker, 0.0
        scheduler.planner.refill()
        while True:
            with self._lock:
                if not scheduler.consumer_waiting:
                    scheduler.begin_waiting()
                claim = scheduler.claim(0, False) if worker and not scheduler.can_take() else None
                if scheduler.can_take():
                    return scheduler.take()
                ticket = None if worker else scheduler.head_ready.ticket()
            if ticket:
                self._wait_and_watch(ticket)
            elif worker and claim:
                worker.do(claim)
            elif self.feeder:
                self.feeder.feed()

    def _wait_and_watch(self, ticket: Any) -> None:
        """Time is counted in ticks of waiting, so a suspended process blames no sample when it wakes."""
        scheduler, began = self.scheduler, perf_counter()
        timeout, patience = scheduler.settings.timeout, scheduler.settings.patience
        scheduler.head_ready.wait(ticket, tick := min(1, timeout or 1, patience or 1) / 4)
        if active.context:
            active.context.pulse()  # this loader feeds another, and watches its own workers
        with self._lock:
            if scheduler.can_take():
                return
            scheduler.pace.light = False
            scheduler.call_worker()
            self._waited += (elapsed := min(perf_counter() - began, 2 * tick))
            for watched in list(self.threads):
                activity, (before, stalled) = watched.activity(), self._stalls.get(watched, (None, 0.0))
                stalled = stalled + elapsed if activity is not None and activity == before else 0.0
                self._stalls[watched] = activity, stalled
                if timeout and stalled >= timeout:
                    self._give_up(watched, Limit(timeout))
                elif patience and self._waited >= patience and activity is not None and self._delays(watched):
                    self._give_up(watched, Limit(patience, on_batch=True))

    def _delays(self, watched: Watched) -> bool:
        jobs = self.scheduler.jobs
        return isinstance(watched, Worker) and bool(jobs) and watched.is_working_on(jobs[0])

    def _give_up(self, watched: Watched, limit: Limit) -> None:
        self._waited = 0.0
        del self._stalls[watched]
        if watched.give_up(self.threads[watched], limit):
            self.threads = {part: thread for part, thread in self.threads.items() if part is not watched}
            if isinstance(watched, Worker):
                self._spawn([self._new_worker(watched.number)])

    def _spawn(self, parts: list[Watched]) -> None:
        """Another thread starts them, since an interrupt inside `Thread.start` would strand the new one."""
        threads = {
            part: threading.Thread(
                target=self._guarded,
                args=[part.serve],
                name=f"headrace-{type(part).__name__.lower()}",
                daemon=True,
            )
            for part in parts
        }
        self.threads = self.threads | threads
        started = _thread.allocate_lock()

        def start() -> None:
            try:
                for thread in threads.values():
                    thread.start()
            finally:
                started.release()

        started.acquire()
        _thread.start_new_thread(self._guarded, (start,))
        if not self._lock._is_owned():
            started.acquire()

    def _guarded(self, serve: Callable[[], None]) -> None:
        try:
            serve()
        except Cancelled:
            pass
        except BaseException as error:  # a fault of the engine's own must not become a hang
            with self._lock:
                self.scheduler.close(error)
