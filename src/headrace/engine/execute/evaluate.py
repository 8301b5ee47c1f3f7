"""Loads one element on the spot, for `p[i]`: as a loader with seed 0 would in its first epoch."""

from __future__ import annotations

from typing import Any

from headrace.core.errors import CollateError, add_note
from headrace.engine.execute.context import TaskContext
from headrace.engine.execute.loop import run_task
from headrace.engine.schedule.task import Task
from headrace.plan.nodes import Batch, EpochKey, Node
from headrace.plan.schedule import Schedule, counted_node, describe_record


def evaluate(node: Node, index: int) -> Any:
    origin = node.routes[0].origin
    counts_samples = isinstance(origin, Batch) and counted_node(node) is not node
    position = index * origin.batching.size if isinstance(origin, Batch) and counts_samples else index
    work = Schedule(node, EpochKey(), position, look_ahead=False).next_work()
    assert work is not None

    def describe(slot: int) -> str:
        return describe_record(work.routes[slot], work.inputs[slot])

    context = TaskContext(0, 0)
    context.is_interruptible = True
    task = Task(
        work.inputs, work.stages, work.positions, ending=work.ending, first_position=work.positions[0]
    )
    result = run_task(task, context)
    if not (fault := result.fault):
        return result.batch if work.ending else result.samples[0]
    if isinstance(fault.error, CollateError):
        raise fault.error.naming(describe) from None
    slot = len(result.samples) if result.kept is None else 0
    add_note(fault.error, f"headrace: {fault.stage} failed on {describe(slot)}")
    raise fault.error
