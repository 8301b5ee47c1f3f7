"""The one loop that runs samples through their stages. Every executor takes its tasks here."""

from __future__ import annotations

import signal
import traceback
from time import perf_counter
from typing import Any

from headrace.core.context import Cancelled, active
from headrace.core.errors import log
from headrace.core.footprint import footprint, weigh, without_wasteful_views
from headrace.core.protocols import LATER, Group, Stage
from headrace.core.sizes import KiB
from headrace.engine.execute.context import CANCEL, SLOT, STAGE, TaskContext
from headrace.engine.schedule.task import FINISHING, IDLE, TOGETHER, Fault, Result, Task
from headrace.plan.stages import REJECTED, Ending, PlannedStage, Stages

# Samples are charged in lumps of this size, to keep small ones away from the lock.
_LUMP = 64 * KiB
# After a small sample, one made this quickly is taken for as small: it had no time to fill much memory.
# The batch is weighed in any case.
_SMALL, _QUICK_SECONDS = 2 * KiB, 10e-6
# Once `run_many` has made nothing this many times in a row, only one task in as many tries it.
_GROUP_TRIES = 8


def run_task(task: Task, context: TaskContext) -> Result:
    result, outer = context.begin(task), active.context
    try:
        active.context = context
        if task.inputs:
            _load(task, context, result)
        if task.ending and len(result.samples) == len(task.inputs):
            began = perf_counter()
            _finish(task, task.ending, context, result)
            result.figures.ending_seconds = perf_counter() - began
    except Cancelled:
        raise
    except BaseException as error:
        if context.is_interruptible and is_interrupt(error):
            raise
        result.fault = Fault(as_failure(error), context.stage.name, fatal=error is context.fatal_error)
    finally:
        active.context = outer
    return result


def _load(task: Task, context: TaskContext, result: Result) -> None:
    samples, times, progress = result.samples, result.figures.times, context.progress
    ready = _run_together(task, context) if len(task.inputs) > 1 else {}
    place = context.place if context.columns else None
    clock, last_ready, last = perf_counter(), max(ready, default=-1), task.stop - 1
    deadline, total, charged, small, known = clock + task.seconds, 0, 0, 0, None
    # Until the total passes this, there is nothing to charge and no reason to stop.
    mark, slots = min(_LUMP, task.most_bytes), range(task.start, task.stop)
    # Tiny samples spend most of their time here, so a stage is entered and timed only when it changes.
    running, since = None, clock
    try:
        for slot, value, route, context.position in zip(slots, task.inputs, task.routes, task.positions):  # noqa: B905
            if progress[CANCEL]:
                raise Cancelled
            progress[SLOT], began = slot, clock
            if route is not known:
                known, context.last_stage, small = route, route[-1] if route else None, 0
                copies_record = len(route) > 1 and route[0].shares_results and not route[0].number
                copies = any(stage.shares_results for stage in route[copies_record:])
                is_keyed = context.keyed is not None and any(stage.is_users_code for stage in route)
                quick = _QUICK_SECONDS if route and not copies else 0.0
            if ready and slot in ready:
                value, size = ready.pop(slot), small
            else:
                if is_keyed:
                    context.key_generators(0)
                for stage in route:
                    if stage is not running:
                        if running:
                            times[running.name] += clock - since
                        running = context.stage = stage
                        context.stage_number = progress[STAGE] = stage.number
                        since = clock
                    context.generator = context.numbers = None
                    made, clock = stage.fn(value), perf_counter()
                    if made is None or stage.is_filter:
                        if (value := stage.outcome(value, made)) is REJECTED:
                            break
                    else:
                        value = weigh(made, copy=True)[0] if copies_record and not stage.number else made
                size = small if clock - began < quick and not context.has_row else 0
            if not size and value is not REJECTED:
                value, size = weigh(value, copies, place)
                small = size if size < _SMALL and task.is_batched and (ready or not context.has_row) else 0
                context.has_row, made = False, None
                context.end_sample()
                since -= clock - (clock := perf_counter())
            total += size
            if total > mark or slot == last or clock > deadline:
                context.grow(total - charged)
                charged, mark = total, min(total + _LUMP, task.most_bytes)
                if total > task.most_bytes or (clock > deadline and slot >= last_ready):
                    samples.append(value)
                    break
                since -= clock - (clock := perf_counter())
            samples.append(value)
    finally:
        if running:
            times[running.name] += clock - since
    progress[SLOT] = IDLE


def _run_together(task: Task, context: TaskContext) -> dict[int, Any]:
    """The samples that their stages can make many at a time, by slot."""
    ready: dict[int, Any] = {}
    routes = [r for r in dict.fromkeys(task.routes) if r and all(s.run_many for s in r)]
    routes = [route for route in routes if not route[-1].is_lookup]
    missed = context.tasks_without_groups = context.tasks_without_groups + bool(routes)
    if not routes or (missed > _GROUP_TRIES and missed % _GROUP_TRIES):
        return ready
    context.progress[SLOT] = TOGETHER
    for route in routes:
        own = [number for number, other in enumerate(task.routes) if other is route]
        try:
            ready |= _run_group(task, route, own, context)
        except Exception:  # each sample then fails by itself, and so by name
            log.debug("headrace: run_many failed in %s", context.stage.name, exc_info=True)
        finally:
            context.end_sample()
    context.tasks_without_groups = 0 if ready else missed
    return ready


def _run_group(task: Task, route: Stages, own: list[int], context: TaskContext) -> dict[int, Any]:
    values, rows = [task.inputs[number] for number in own], [task.start + number for number in own]
    group = Group(context, [task.positions[number] for number in own], rows, lambda *_: None)
    for stage, following in zip(route, (*route[1:], None), strict=True):
        assert stage.run_many
        context.stage, context.stage_number, began = stage, stage.number, perf_counter()
        group.following = following.fn if following and isinstance(following.fn, Stage) else None
        group.column = group.column if following else context.column_for
        values = stage.run_many(values, group)
        if id(LATER) in map(id, values):
            kept = [value is not LATER for value in values]
            values, group.positions, group.rows = (
                [item for item, is_kept in zip(items, kept, strict=True) if is_kept]
                for items in (values, group.positions, group.rows)
            )
        context.figures.times[stage.name] += perf_counter() - began
    return dict(zip(group.rows, values, strict=True)) if all(holds() for holds in group.conditions) else {}


def _finish(task: Task, ending: Ending, context: TaskContext, result: Result) -> None:
    context.progress[SLOT], context.position, context.attempt = FINISHING, task.first_position, 0
    samples = result.samples
    if task.earlier:
        samples = [sample for _, sample in sorted([*task.earlier.items(), *enumerate(samples, task.start)])]
    value: Any = [sample for sample in samples if sample is not REJECTED]
    del samples
    result.kept, batching = len(value), ending.batching
    if not value or (batching.only_full and len(value) < batching.size):
        return
    if context.keyed is not None and ending.has_users_code:
        context.key_generators(1)
    columns = context.columns
    in_place = columns.bytes if columns and not columns.unsafe else 0
    value = _transform(batching.stage, value, context.held - in_place, context)
    task.earlier.clear()
    result.samples[:] = [None] * len(result.samples)
    context.drop_columns()
    context.hold(footprint(value))
    for stage in ending.stages:
        if value is not REJECTED:
            value = _transform(stage, value, context.held, context)
            context.hold(footprint(value))
    result.batch = value


def _transform(stage: PlannedStage, value: Any, expected_bytes: int, context: TaskContext) -> Any:
    context.stage, context.progress[STAGE] = stage, stage.number
    if is_large := expected_bytes > _LUMP:
        context.expect(expected_bytes)
    began = perf_counter()
    made = stage.apply(value, context)
    if not stage.stacks_in_place:
        made = without_wasteful_views(made)
    context.figures.times[stage.name] += perf_counter() - began
    if is_large:
        context.hold(context.held + expected_bytes if stage.stacks_in_place else footprint((value, made)))
    return made


def as_failure(error: BaseException) -> BaseException:
    """As they are, these would pass for the end of the epoch or of the program."""
    if not isinstance(error, (StopIteration, SystemExit)):
        return error
    did = f"called sys.exit({error.code!r})" if isinstance(error, SystemExit) else "raised StopIteration"
    failure = RuntimeError(f"the function {did}")
    failure.__cause__ = error
    return failure


def is_interrupt(error: BaseException) -> bool:
    """Whether it comes from Ctrl-C or from a signal handler's `sys.exit`, and not from the stage."""
    if not isinstance(error, SystemExit):
        return not isinstance(error, Exception)
    handlers = map(signal.getsignal, signal.valid_signals())
    codes = {getattr(getattr(handler, "func", handler), "__code__", None) for handler in handlers}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))
