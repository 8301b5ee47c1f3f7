"""What the hand-off must know of a plan: the size of its batches, and the work left for the device."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import Any

from headrace.collate.default import collate
from headrace.core.protocols import Stage
from headrace.core.remainder import Remainder
from headrace.plan.nodes import Batch, Node
from headrace.plan.stages import Batching, PlannedStage
from headrace.plan.stream import Mixture, Stream, origin_of, steps_in

# All that happens to some of the samples, in order.
Course = tuple[PlannedStage | Batching, ...]


class _Obstacle(Exception):
    """The message says why the work cannot be left."""


def batch_size_of(plan: Node | Stream) -> int:
    """The largest that its last `.batch` asks for, or 0."""
    batchings = ([step for step in course if isinstance(step, Batching)] for course in _courses(plan))
    return max((found[-1].size for found in batchings if found), default=0)


def remainder_of(plan: Node | Stream) -> Remainder | None:
    """If there is none, all stages finish their work. It warns if one would rather not have."""
    courses = list(_courses(plan))
    functions = (step.fn for course in courses for step in course if isinstance(step, PlannedStage))
    if (wanted := next(filter(None, map(_wanted_by, functions)), None)) is None:
        return None
    try:
        first, *others = map(_left_by, courses)
        if any(other != first for other in others):
            raise _Obstacle("the parts that are joined differ in it")
    except _Obstacle as obstacle:
        warnings.warn(f"{wanted.name} is done on the host instead, since {obstacle}", stacklevel=3)
        return None
    return first


def _left_by(course: Course) -> Remainder | None:
    left = None
    for step in course:
        stage = step.stage if isinstance(step, Batching) else step
        # A subclass with its own `__call__` knows nothing of what its base has declared.
        declaring = stage.fn if isinstance(stage.fn, Stage) and stage.fn.is_built_in else None
        if left is None:
            left = declaring.remainder if declaring and not stage.is_filter else None
            if left is None and _wanted_by(stage.fn):
                raise _Obstacle(f"{stage.name} holds it, and needs its result")
        elif stage.fn is not collate and (left := declaring.carries(left) if declaring else None) is None:
            raise _Obstacle(f"{stage.name} comes after it, and needs its result")
    if left and sum(isinstance(step, Batching) for step in _since_remainder(course)) != 1:
        raise _Obstacle("it must be followed by one .batch()")
    return left


def _since_remainder(course: Course) -> Course:
    wanting = (isinstance(step, PlannedStage) and bool(_wanted_by(step.fn)) for step in course)
    return course[list(wanting).index(True) :]


def _wanted_by(fn: Any) -> Remainder | None:
    """By it, or by a stage that it calls."""
    if not isinstance(fn, Stage):
        return None
    return fn.remainder or next(filter(None, map(_wanted_by, fn.wrapped())), None)


def _courses(plan: Any) -> Iterator[Course]:
    if isinstance(plan, Stream):
        yield from ((*before, *steps_in(plan)) for before in _courses(origin_of(plan)))
    elif isinstance(plan, Mixture):
        yield from (course for part in plan.parts for course in _courses(part))
    elif isinstance(plan, Node):
        for route in plan.routes:
            if isinstance(origin := route.origin, Batch):
                yield from ((*before, origin.batching, *route.stages) for before in _courses(origin.parent))
            else:
                yield route.stages
    else:
        yield ()
