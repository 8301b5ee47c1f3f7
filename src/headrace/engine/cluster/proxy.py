"""The thread that keeps one Ray task in flight, and brings its samples into the budget."""

from __future__ import annotations

import time
from concurrent import futures
from time import monotonic
from typing import Any

import numpy as np

from headrace.core.errors import add_note, log
from headrace.engine.budget import Cancelled
from headrace.engine.cluster.cluster import Cluster
from headrace.engine.cluster.node import (
    GRACE_SECONDS,
    LONGEST_TASK_SECONDS,
    NEEDS_THE_CODE,
    Order,
    Packed,
    Reply,
)
from headrace.engine.failures import Fault, WorkerDied
from headrace.engine.job import Job, Task
from headrace.engine.processes import wire
from headrace.engine.queue import JobQueue
from headrace.engine.stats import Meter
from headrace.engine.worker import LastStep, Worker

# A sample is to blame once this many workers have died with it. One or two may be a node's fault.
_MOST_DEATHS = 3
_PAUSE_SECONDS, _TICK_SECONDS = 0.2, 0.25
# What a cluster may take to start a worker or a node, beyond a sample's timeout.
_START_SECONDS, _WARNING_SECONDS = 120.0, 30.0


class RayWorker(Worker):
    def __init__(
        self,
        queue: JobQueue,
        meter: Meter,
        epoch: int,
        last_step: LastStep | None,
        cluster: Cluster,
        number: int,
    ) -> None:
        super().__init__(queue, meter, epoch, last_step)
        self._cluster = cluster
        self.number = number

    def _load(self, task: Task) -> None:
        try:
            count = self._reserve(task)
            order, fault = self._order(task, count)
            reply, fault = (None, fault) if fault else self._outcome(task, count, order)
            done = 0
            if reply:
                self._add_figures(reply)
                done, fault = self._accept(task, reply)
        finally:
            with self._lock:
                self.space.release_scratch()
        with self._lock:
            self._queue.report(task, task.start + done, fault)

    def _reserve(self, task: Task) -> int:
        """Set aside room for the results, and say for how many samples."""
        job, each = task.job, self._cluster.scratch
        count = 1 if each is None or task.start in job.deaths else len(task.inputs)
        most = self._queue.pace.remote_bytes
        with self._lock:
            held = self.space.hold_scratch(min((each or 0) * count, max(most, each or 0)))
        return max(1, min(count, held // each)) if each else count

    def _order(self, task: Task, count: int) -> tuple[bytes, Fault | None]:
        """The pickled order for the task's first samples, or the fault of the very first."""
        routes, space = task.stages[:count], self.space
        try:
            inputs = [
                route[0].fn(value) if route and route[0].is_lookup else value
                for route, value in zip(routes, task.inputs, strict=False)
            ]
            numbers = [self._cluster.route_numbers[route] for route in routes]
            limits = space.scratch_bytes, self._queue.settings.timeout
            order = Order(
                space.seed, space.epoch, task.attempt, inputs, numbers, task.positions[:count], *limits
            )
            return wire.dump_for_child(order, by_value=True), None
        except Exception as error:
            if count > 1:  # close in on the sample
                return self._order(task, count // 2)
            return b"", Fault(error, "passing it to a Ray worker")

    def _outcome(self, task: Task, count: int, order: bytes) -> tuple[Reply | None, Fault | None]:
        """With neither a reply nor a fault, the task is tried again."""
        errors = self._cluster.errors
        try:
            return self._wait_for(self._cluster.submit(order), task.job), None
        except (errors.RayTaskError, errors.RaySystemError, errors.RuntimeEnvSetupError) as error:
            add_note(error, NEEDS_THE_CODE)
            return None, Fault(error, "running it on Ray", fatal=True)
        except (TimeoutError, ConnectionError) as error:
            return None, Fault(error, "running it on Ray", fatal=True)
        except errors.RayError as error:
            return None, self._after_loss(task, count, error)

    def _wait_for(self, result: Any, job: Job) -> Reply:
        cluster, timeout, waited = self._cluster, self._queue.settings.timeout, 0.0
        limit = timeout and timeout + LONGEST_TASK_SECONDS + GRACE_SECONDS + _START_SECONDS
        # Not `ray.wait`: a thread that is inside it during `ray.shutdown()` ends the process.
        heard, answer = cluster.last_answer, result.future()
        while not futures.wait([answer], _TICK_SECONDS).done:
            if job.account.closed:
                cluster.cancel(result)
                raise Cancelled
            cluster.check_connection()
            # While others are answered, this one may only be queueing behind them.
            waited = waited + _TICK_SECONDS if heard == cluster.last_answer else 0.0
            heard = cluster.last_answer
            if waited >= _WARNING_SECONDS and cluster.warned_after != heard:
                cluster.warned_after = heard
                log.warning("headrace: Ray has answered no task for %d s. %s", waited, cluster.free_cpus())
            if limit and waited > limit:
                cluster.cancel(result)
                raise TimeoutError(
                    f"Ray has answered no task for {waited:.0f} seconds. {cluster.free_cpus()}"
                )
        cluster.last_answer = monotonic()
        reply: Reply = answer.result()
        return reply

    def _after_loss(self, task: Task, count: int, error: Exception) -> Fault | None:
        job = task.job
        with self._lock:
            # From now on each of these goes alone, which shows whether one of them kills its worker.
            job.deaths += range(task.start, task.start + count)
            deaths = job.deaths.count(task.start)
        if count == 1 and deaths >= _MOST_DEATHS:
            stages = ", ".join(stage.name for stage in task.stages[0] if not stage.is_lookup)
            death = WorkerDied(
                f"{deaths} Ray workers died on this sample: it crashes them, takes more memory than a node "
                "has, or is stuck in native code past the timeout. Ray's logs have their stacks."
            )
            death.__cause__ = error
            return Fault(death, stages)
        log.warning("headrace: a Ray task was lost (%s); trying again", type(error).__name__)
        time.sleep(_PAUSE_SECONDS * deaths)
        return None

    def _add_figures(self, reply: Reply) -> None:
        space = self.space
        for name, spent in reply.times.items():
            space.times[name] += spent
        for part, spent in reply.parts.items():
            space.parts[part] += spent
        space.notices |= reply.notices
        sizes = [_size_of(sample) for sample in reply.samples]
        with self._lock:
            if sizes:
                self._cluster.scratch = max(sum(sizes) // len(sizes), (self._cluster.scratch or 0) * 7 // 8)
                self._queue.pace.saw_task(len(sizes), reply.seconds)
            self._meter.add_work(space, reply.seconds, reply.cpu_seconds)

    def _accept(self, task: Task, reply: Reply) -> tuple[int, Fault | None]:
        """Copy the samples out of Ray's store, so that they are writable and keep none of it."""
        job, space = task.job, self.space
        for done, packed in enumerate(reply.samples):
            space.slot = task.start + done
            try:
                arrays = {number: np.array(array) for number, array in enumerate(packed.arrays)}
                sample, size = space.keep(wire.load_result(packed.outline, arrays))
            except Exception as error:
                return done, Fault(error, "receiving it from the Ray worker", fatal=True)
            if overflow := self._charge(job, size):
                return done, overflow
            job.results[space.slot] = sample
        problem = reply.problem
        return len(reply.samples), problem and problem.as_fault()


def _size_of(sample: Packed) -> int:
    return len(sample.outline) + sum(array.nbytes for array in sample.arrays)
