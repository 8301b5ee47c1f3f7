"""Keeps one Ray task in flight, and brings its samples into the budget."""

from __future__ import annotations

import time
from concurrent import futures
from time import monotonic
from typing import TYPE_CHECKING, Any

import numpy as np

from headrace.core.context import Cancelled
from headrace.core.errors import add_note, log
from headrace.core.footprint import weigh
from headrace.engine.execute import pickling
from headrace.engine.execute.context import SLOT
from headrace.engine.execute.local import LocalContext
from headrace.engine.execute.ray.node import GRACE_SECONDS, NEEDS_THE_CODE, Reply, Request
from headrace.engine.execute.transport import Transport
from headrace.engine.schedule.failures import WorkerDied
from headrace.engine.schedule.task import IDLE, Fault, Loss, Result, Task

if TYPE_CHECKING:
    from headrace.engine.execute.ray.cluster import Cluster

# A sample is to blame once this many workers have died with it. One or two may be a node's fault.
_MOST_DEATHS = 3
_PAUSE_SECONDS, _TICK_SECONDS = 0.2, 0.25
# What a cluster may take to start a worker or a node, beyond a sample's timeout.
_START_SECONDS, _WARNING_SECONDS = 120.0, 30.0


class RayTransport(Transport):
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def run(self, task: Task, context: LocalContext) -> Result:
        if not task.inputs:
            return super().run(task, context)
        context.begin(task)
        cluster, errors, each = self._cluster, self._cluster.errors, self._cluster.scratch
        assert cluster.user
        settings, count = cluster.user.settings, len(task.inputs) if each is not None else 1
        # Room for the results is set aside first.
        most = max(context.job.account.budget.limit // (4 * settings.workers), each or 0)
        task.most_bytes = context.set_aside(min((each or 0) * count, most))
        count = max(1, min(count, task.most_bytes // each)) if each else count
        if isinstance(request := self._request(task, count, context, settings.timeout), Fault):
            return Result(fault=request)
        try:
            reply = self._wait_for(cluster.submit(request), task, context, settings.timeout)
        except (errors.RayTaskError, errors.RaySystemError, errors.RuntimeEnvSetupError) as error:
            add_note(error, NEEDS_THE_CODE)
            return Result(fault=Fault(error, "running it on Ray", fatal=True))
        except (TimeoutError, ConnectionError) as error:
            return Result(fault=Fault(error, "running it on Ray", fatal=True))
        except errors.RayError as error:
            return Result(loss=_loss(task, count, error))
        return self._accept(task, reply, context)

    def _request(self, task: Task, count: int, context: LocalContext, timeout: float | None) -> bytes | Fault:
        """For the task's first samples, or the fault of the very first."""
        try:
            packed = self._cluster.code.pack(task, count, context)
            return pickling.dump_code(
                Request(packed, context.seed, context.epoch, context.pass_name, timeout)
            )[0]
        except Exception as error:
            if count > 1:
                return self._request(task, count // 2, context, timeout)
            return Fault(error, "passing it to a Ray worker")

    def _wait_for(self, result: Any, task: Task, context: LocalContext, timeout: float | None) -> Reply:
        cluster, waited = self._cluster, 0.0
        limit = timeout and timeout + task.seconds + GRACE_SECONDS + _START_SECONDS
        # Not `ray.wait`: a thread that is inside it during `ray.shutdown()` ends the process.
        heard, answer = cluster.last_answer, result.future()
        while not futures.wait([answer], _TICK_SECONDS).done:
            if context.job.account.closed:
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

    def _accept(self, task: Task, reply: Reply, context: LocalContext) -> Result:
        """Copy the samples out of Ray's store, so that they are writable and keep none of it."""
        result, cluster = Result(fault=pickling.load_fault(reply.fault), figures=reply.figures), self._cluster
        if sizes := [
            len(outline) + sum(array.nbytes for array in arrays) for outline, arrays in reply.samples
        ]:
            cluster.scratch = max(sum(sizes) // len(sizes), (cluster.scratch or 0) * 7 // 8)
        try:
            for context.progress[SLOT], (outline, arrays) in enumerate(reply.samples, task.start):
                sample = pickling.load_result(outline, dict(enumerate(map(np.array, arrays))))
                sample, size = weigh(sample, place=context.place)
                context.grow(size)
                result.samples.append(sample)
        except Exception as error:
            result.fault = Fault(error, "receiving it from the Ray worker", fatal=True)
        return result


def _loss(task: Task, count: int, error: Exception) -> Loss:
    death = WorkerDied(
        f"{_MOST_DEATHS} Ray workers died on this sample: it crashes them, takes more memory than a node "
        "has, or is stuck in native code past the timeout. Ray's logs have their stacks."
    )
    death.__cause__ = error
    time.sleep(_PAUSE_SECONDS)
    fault = Fault(death, ", ".join(stage.name for stage in task.routes[0] if not stage.is_lookup))
    news = f"a Ray task was lost ({type(error).__name__})"
    return Loss(fault, task.start, _MOST_DEATHS, news) if count == 1 else Loss(fault, IDLE, 1 << 30, news)
