"""Makes one step again in this thread, and says what went into it."""

from __future__ import annotations

from typing import Any

from headrace.core.errors import printable
from headrace.core.tracing import Trace, tracing
from headrace.engine.output.handoff import Handoff
from headrace.engine.run.layout import RunPlan
from headrace.engine.run.resources import Resources
from headrace.engine.run.run import Run
from headrace.engine.run.state import Place
from headrace.engine.schedule.job import Job
from headrace.engine.settings import Settings
from headrace.plan.nodes import EpochKey, Node
from headrace.plan.schedule import Schedule


def trace_step(
    plan: RunPlan, step: Place, settings: Settings, resources: Resources, handoff: Handoff | None
) -> tuple[Any, str]:
    place = step
    if isinstance(plan.origin, Node) and not plan.sections:
        place = Place(
            step.epoch, Schedule(plan.origin, EpochKey(), 0, plan.share).position_after(step.position)
        )
    run = Run(plan, place, settings, resources, handoff, counted=False)
    try:
        with tracing() as trace:
            batch = run.next()
        job = run.layout.sections[0].latest
    except StopIteration:
        raise IndexError(f"epoch {step.epoch} has no step {step.position}; they count from 0") from None
    finally:
        run.close(wait=True)
    assert job
    return batch, "\n".join(
        [f"epoch {step.epoch}, step {step.position}", *map(printable, _lines(job, trace))]
    )


def _lines(job: Job, trace: Trace) -> list[str]:
    ending, lines = job.work.ending, []
    first_of_batch = ending.batching.number if ending else 1 << 62

    def drawn(position: int, attempt: int, of_batch: bool) -> list[str]:
        return [
            f"{title}: {', '.join(parts)}" if parts else title
            for (*key, stage), entries in trace.items()
            if key == [position, attempt] and (stage >= first_of_batch) == of_batch
            for title, parts, is_always_shown in entries
            if parts or is_always_shown
        ]

    row = 0
    for slot, position in enumerate(job.work.positions if ending else job.work.positions[:1]):
        failures = [failure for failure in job.failures if failure.slot == slot]
        lines += [f"left out: {failure.sample}: {failure.fault.error}" for failure in failures]
        if not failures or failures[-1].sample != job.describe(slot):
            name, own = job.describe(slot), drawn(position, len(failures), False)
            news = [line for line in own if not name.endswith(f"({line.partition(': ')[2]})")]
            lines += [f"{row}: {name}", *(f"    {line}" for line in news)]
            row += 1
    return lines + drawn(job.work.positions[0], 0, True)
