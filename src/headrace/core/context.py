"""What a stage may ask of whoever runs it: randomness, memory and a place for timings."""

from __future__ import annotations

import os
import secrets
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from headrace.core.keys import Draws, derive

# An object's first bytes, and its size and version if the storage tells them.
Head = tuple[bytes, int | None, str | None]


class Loan(NamedTuple):
    """An array in a mapped file, which someone may overwrite while it is being read."""

    field: str
    array: NDArray[Any]
    # Whether all that has been read of it so far is right.
    is_intact: Callable[[], bool]
    # Gives the same values, safely.
    replacement: Callable[[], NDArray[Any]]


class Context:
    """The sample being processed. The engine's subclass charges memory to a budget."""

    # Set by a cache that lends the next stage its field.
    loan: Loan | None = None

    def __init__(self, seed: int, epoch: int) -> None:
        self.seed = seed
        self.epoch = epoch
        self.position = 0
        self.stage_number = 0
        self.attempt = 0
        # Raised by work that is long but alive, so that it is not taken for a stall.
        self.pulses = 0
        # Made on demand; whoever starts a stage clears both.
        self.generator: np.random.Generator | None = None
        self.dice: Draws | None = None

    def key(self) -> int:
        return derive(self.seed, self.epoch, self.position, self.stage_number, self.attempt)

    def rng(self) -> np.random.Generator:
        if self.generator is None:
            self.generator = np.random.Generator(np.random.PCG64(self.key()))
        return self.generator

    def draws(self) -> Draws:
        if self.dice is None:
            self.dice = Draws(self.key())
        return self.dice

    def output(self, maker: object, field: str, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """Room for a field of the result: a row of the batch, if `maker` is the last stage."""
        return np.empty(shape, dtype)

    @contextmanager
    def scratch(self, size: int, unseen: int = 0, kept: int = 0) -> Iterator[NDArray[np.uint8]]:
        """Lend `size` bytes, and set aside `unseen` more for what libraries allocate meanwhile.

        `kept` more stay set aside until the sample is finished, for a result that is no row of the batch.
        Call `output` first, and do not nest: waiting for memory while holding some could deadlock.
        """
        yield np.empty(size, np.uint8)

    def stacked(self, values: Sequence[Any]) -> NDArray[Any] | None:
        """A field of the batch being collated, if its values already lie side by side."""
        return None

    def opens(self, path: Any) -> None:
        """Say that the sample is about to be read from this file."""
        if active.file_watcher:
            active.file_watcher(os.fsdecode(path))

    def read_ahead(self, url: str) -> Head | None:
        """The object's start, if it was asked for ahead of time."""
        return None

    def stamp_ahead(self, url: str) -> tuple[Any] | None:
        """The object's stamp, alone in a tuple, if stamps are asked for ahead of time."""
        return None

    def divides_among_ranks(self) -> None:
        """For a stream's generator: what it yields is only this rank's part."""

    def set_aside(self, most: int) -> int:
        """For a stream's generator: as much of that as the budget gives it, until its pass ends."""
        return most

    def leave_if_unwanted(self) -> None:
        """For a stream's generator that waits: unwind it if its pass has been given up."""

    def recall(self, key: bytes) -> bytes | None:
        """What any of this loader's workers noted under that key, if it is still kept."""
        return None

    def note(self, key: bytes, data: bytes) -> None:
        """Keep it for later epochs, for as long as the budget can spare it."""

    def field_only_read_next(self) -> str | None:
        """The field that the next stage replaces without writing to it, if there is one."""
        return None

    def may_defer(self) -> bool:
        """Whether this stage reads a mapped file and writes a row of the batch, which both will last."""
        return False

    def defer(self, run_all: Callable[[tuple[Any, ...]], None], job: Any) -> None:
        """Have `run_all` do this job with the next few, before the batch is made. `job[0]` is what it reads.

        Threads that pass the GIL to and fro for every quick sample spend much of their time waking up.
        """
        run_all((job,))

    def fatal(self, error: Exception) -> Exception:
        """Mark an error as no fault of the sample's, so that `on_error` does not drop it."""
        return error

    def notice(self, text: str) -> None:
        """Warn the user, once for each loader, from whichever process this is."""

    def spent(self, part: str, seconds: float) -> None:
        """Attribute some of the current stage's time to a part of it."""


class _Active(threading.local):
    context: Context | None = None
    # Set by a cache, which has to know what its samples were made from.
    file_watcher: Callable[[str], None] | None = None


active = _Active()


@contextmanager
def activated(context: Context) -> Iterator[None]:
    outer, active.context = active.context, context
    try:
        yield
    finally:
        active.context = outer


def current() -> Context:
    return active.context or Context(secrets.randbits(64), 0)


def rng() -> np.random.Generator:
    """The NumPy generator of the sample being processed.

    It depends on the seed, the epoch, the sample's position and the stage, and on nothing else.
    Outside a pipeline it is a fresh, unseeded generator.
    """
    return current().rng()
