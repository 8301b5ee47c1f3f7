"""A drop-in's tiny batches, made in the calling thread without a job.

With no workers nothing is read ahead, so there is nothing to schedule or to hold, and a job's
bookkeeping would cost more than the batch does.
"""

from __future__ import annotations

from time import perf_counter
from typing import Any

from headrace.collate.default import CollateError
from headrace.core.context import active
from headrace.core.sizes import KiB
from headrace.engine.failures import Fault
from headrace.engine.queue import JobQueue
from headrace.engine.stats import Meter
from headrace.engine.workspace import Workspace
from headrace.plan.schedule import Work, describe_record

_TINY_BATCH = 64 * KiB


def is_worthwhile(queue: JobQueue) -> bool:
    """A batch that turns out slow, as a large one must, sends the next through a job again."""
    pace = queue.pace
    return pace.light and pace.peak is not None and pace.peak < _TINY_BATCH and not queue.jobs


def sprint(work: Work, queue: JobQueue, space: Workspace, meter: Meter) -> Any:
    """The batch of a work that has one stage, and whose failures are to be raised."""
    assert work.batching is not None
    (stage,) = work.stages[0]
    read, began = stage.fn, perf_counter()
    samples: list[Any] = []
    outer, active.context = active.context, space
    space.stage, space.stage_number = stage, stage.number
    try:
        for index, space.position in zip(work.inputs, work.positions, strict=True):
            space.generator = space.dice = None
            sample = read(index)
            samples.append(stage.outcome(index, sample) if sample is None else sample)
        loaded, space.position, space.stage = perf_counter(), work.positions[0], work.batching.stage
        batch = space.stage.apply(samples, space)
    except Exception as error:
        raise _fault(error, space.stage.name, work, len(samples)).to_raise(space.epoch)  # noqa: B904
    finally:
        active.context = outer
    ended = perf_counter()
    space.times[stage.name] += loaded - began
    space.times[space.stage.name] += ended - loaded
    queue.pace.saw_task(len(samples), loaded - began)
    meter.add_work(space, ended - began, ended - began)
    meter.batches += 1
    meter.samples += work.samples or len(samples)
    return batch


def _fault(error: Exception, stage: str, work: Work, slot: int) -> Fault:
    def describe(slot: int) -> str:
        return describe_record(work.routes[slot], work.inputs[slot])

    if slot < len(work.inputs):
        return Fault(error, stage, sample=describe(slot))
    if isinstance(error, CollateError):
        error = error.naming(describe)
        error.__suppress_context__ = True
    return Fault(error, stage, sample=f"the batch that starts with {describe(0)}")
