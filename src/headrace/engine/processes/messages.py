"""What a worker process and its proxy thread say to each other.

The proxy sends an `Order`. The child asks for memory and files as it needs them, and then sends a `Reply`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from headrace.engine.failures import Fault
from headrace.engine.processes import wire
from headrace.plan.stages import Batching, PlannedStage

# The board's slot when no sample is in progress.
BETWEEN_SAMPLES = -2


@dataclass
class Brief:
    """All the code that a worker may be asked to run. Orders refer to it by number."""

    routes: list[tuple[PlannedStage, ...]]
    endings: list[tuple[Batching, tuple[PlannedStage, ...]]]
    # Called with the worker's number. Without it, global generators are reseeded for every sample.
    set_up: Callable[[int], None] | None = None
    storage_options: dict[str, Any] = field(default_factory=dict)


class Hello(NamedTuple):
    number: int
    board_offset: int | None
    headroom: int
    argv: list[str]


class Order(NamedTuple):
    job: int
    seed: int
    epoch: int
    start: int
    inputs: Sequence[Any]
    routes: list[int]
    positions: Sequence[int]
    attempt: int
    rows: int  # of the batch's columns; 0 if it has none
    holds: bool  # whether finished samples stay in the child
    ending: tuple[int, int] | None  # its number and position, if the batch is to be made after these
    allowance: int  # the scratch that is already reserved
    most_bytes: int
    has_room: bool  # for notes
    memo: tuple[int, int] | None  # its place in the arena


class Shared(NamedTuple):
    """An array in the arena."""

    offset: int
    block_size: int
    shape: tuple[int, ...]
    dtype: str


class WantsColumn(NamedTuple):
    path: tuple[Any, ...]
    shape: tuple[int, ...]
    dtype: str


class WantsBlock(NamedTuple):
    size: int


class WantsScratch(NamedTuple):
    size: int
    for_batch: bool


class WantsHead(NamedTuple):
    slot: int
    url: str


class WantsStamp(NamedTuple):
    slot: int
    url: str


class Refusal(NamedTuple):
    """An answer to any of those. Without an error, the job is no longer wanted."""

    error: BaseException | None
    fatal: bool


class Problem(NamedTuple):
    error: bytes
    text: str
    stage: str
    fatal: bool

    def as_fault(self) -> Fault:
        return Fault(wire.load_error(self.error, self.text), self.stage, self.fatal)


class Reply(NamedTuple):
    done: int  # how many samples finished
    results: bytes | None  # they or, if `finished`, the batch
    loose_bytes: int
    finished: bool
    kept: int
    problem: Problem | None
    times: dict[str, float]
    parts: dict[tuple[str, str], float]
    notices: set[str]
    notes: list[tuple[bytes, bytes]]
    wanted_room: bool
    cpu_seconds: float
    scratch: int
