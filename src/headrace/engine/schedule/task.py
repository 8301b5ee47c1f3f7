"""A task and its result: plain data, which any transport can carry."""

from __future__ import annotations

import math
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from headrace.cache.notes import TaskNotes
from headrace.plan.stages import REJECTED, Ending, Stages

# What stands for a slot when a worker is at no one sample.
FINISHING, IDLE, TOGETHER = -1, -2, -3


@dataclass(slots=True)
class Task:
    """What one worker does in one go: consecutive samples, then the batch if it has an `ending`."""

    inputs: Sequence[Any]
    routes: Sequence[Stages]
    positions: Sequence[int]
    # The first one's slot in its job, and how many substitutes have stood there.
    start: int = 0
    attempt: int = 0
    # Past either, it leaves the other samples to a later task.
    seconds: float = math.inf
    most_bytes: int = sys.maxsize
    is_batched: bool = False
    ending: Ending | None = None
    # For the ending: the samples of earlier tasks by slot.
    earlier: dict[int, Any] = field(default_factory=dict)
    # The job's, which keys what is drawn once for a batch.
    first_position: int = 0
    # Whether a stage that declares a `remainder` is to leave it undone.
    leaves_remainder: bool = False

    @property
    def stop(self) -> int:
        return self.start + len(self.inputs)


@dataclass
class Fault:
    """An exception on its way from a worker to its place in the order."""

    error: BaseException
    stage: str
    # Whether it ends the epoch whatever `on_error` says.
    fatal: bool = False


@dataclass
class Loss:
    """A worker is gone, with all that it had done for the job."""

    fault: Fault
    # What it was at, and how many such losses it takes to blame that.
    slot: int
    most: int
    # What to tell the user if the work is tried again, which the job decides.
    news: str = ""
    is_tried_again: bool = False


@dataclass(slots=True)
class Figures:
    times: defaultdict[str, float] = field(default_factory=partial(defaultdict, float))
    parts: defaultdict[tuple[str, str], float] = field(default_factory=partial(defaultdict, float))
    notices: set[str] = field(default_factory=set)
    findings: dict[tuple[str, str], float] = field(default_factory=dict)
    notes: TaskNotes | None = None
    seconds: float = 0.0
    ending_seconds: float = 0.0
    cpu_seconds: float = 0.0
    blocked_seconds: float = 0.0


@dataclass(slots=True)
class Result:
    """`samples` are the task's first ones. A `fault` is that of the next, or of the ending."""

    samples: list[Any] = field(default_factory=list)
    fault: Fault | None = None
    loss: Loss | None = None
    # Once the ending has begun, how many samples went into it.
    kept: int | None = None
    batch: Any = REJECTED
    figures: Figures = field(default_factory=Figures)
