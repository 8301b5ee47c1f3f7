"""What a worker process and its transport say to each other.

The transport sends code, and then tasks. The child asks for memory and files as it needs them,
and ends each task with a `Reply`.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from headrace.core.context import PassName
from headrace.engine.schedule.task import Figures, Task

# The first byte of a message to the child. An empty message asks it to end.
CODE, TASK = b"c", b"t"
# The stages of faults that are nobody's but pickling's.
STARTING, SENDING, RETURNING = (
    "starting the worker process",
    "passing it to a worker process",
    "sending it from the worker process",
)
RECEIVING = "receiving it from the worker process"


class Hello(NamedTuple):
    """The shared memory's file follows unless it has a name, and then the file for stacks."""

    number: int
    shared_name: str | None
    progress_offset: int
    headroom: int


class Request(NamedTuple):
    task: Task
    job: int
    seed: int
    epoch: int
    pass_name: PassName | None
    rows: int  # of the batch's columns; 0 if it has none
    keeps: bool  # whether finished samples stay in the child
    allowance: int  # the scratch that is already reserved
    notes: tuple[int, int] | None  # their place in the shared file
    has_room_for_notes: bool


class Call(NamedTuple):
    """Of one of the transport's `answer_` methods."""

    name: str
    arguments: tuple[Any, ...]


class Shared(NamedTuple):
    """An array in the shared file."""

    offset: int
    block_size: int
    shape: tuple[int, ...]
    dtype: str


class Refusal(NamedTuple):
    """An answer to a call. Without an error, the job is no longer wanted."""

    error: BaseException | None
    fatal: bool


class Reply(NamedTuple):
    done: int  # how many samples finished
    value: bytes | None  # they or, with `kept`, the batch
    kept: int | None
    loose_bytes: int
    fault: tuple[bytes, str, str, bool] | None
    figures: Figures
    scratch: int
