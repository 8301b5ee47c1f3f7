"""Loads one element on the spot, for `p[i]`: as a loader with seed 0 would in its first epoch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace.collate.default import CollateError
from headrace.core.context import Context, activated
from headrace.core.errors import add_note
from headrace.plan.nodes import Batch, EpochKey, Node
from headrace.plan.schedule import Schedule, counted_node, describe_record
from headrace.plan.stages import PlannedStage


def evaluate(node: Node, index: int) -> Any:
    origin = node.routes[0].origin
    counts_samples = isinstance(origin, Batch) and counted_node(node) is not node
    position = index * origin.batching.size if isinstance(origin, Batch) and counts_samples else index
    work = Schedule(node, EpochKey(), position, look_ahead=False).next_work()
    assert work is not None
    context = Context(0, 0)

    def describe(slot: int) -> str:
        return describe_record(work.routes[slot], work.inputs[slot])

    def run(value: Any, stages: Sequence[PlannedStage], slot: int) -> Any:
        context.position = work.positions[slot]
        for stage in stages:
            try:
                value = stage.apply(value, context)
            except CollateError as error:
                raise error.naming(describe) from None
            except Exception as error:
                add_note(error, f"headrace: {stage.name} failed on {describe(slot)}")
                raise
        return value

    with activated(context):
        samples = [run(value, work.stages[slot], slot) for slot, value in enumerate(work.inputs)]
        if work.batching is None:
            return samples[0]
        return run(samples, (work.batching.stage, *work.batch_stages), 0)
