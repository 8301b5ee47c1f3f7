"""What a stage may ask of whoever runs it: randomness, memory and a place for timings."""

from __future__ import annotations

import secrets
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from headrace.core.keys import Draws, derive
from headrace.core.nest import Path

# An object's first bytes, and its size and version if the storage tells them.
Head = tuple[bytes, int | None, str | None]


class Cancelled(BaseException):
    """Unwinds a thread whose work is no longer wanted. A user's `except Exception` lets it pass."""


class PassName(NamedTuple):
    """Random names for a loader and for one of its epochs, the same in all its workers."""

    loader: str
    epoch: str


class Storage(Protocol):
    """Answers about remote objects, which a loader asks for ahead of time."""

    def head(self, url: str) -> Head | None: ...

    def stamp(self, url: str) -> Any:
        """NotImplemented leaves the asking to the caller."""


class Notes(Protocol):
    """Small results that a loader keeps for later epochs, for as long as its budget can spare them."""

    # Laid out as `cache/notes.py` says, for native code.
    table: memoryview | None

    def get(self, key: bytes) -> bytes | None: ...

    def add(self, key: bytes, note: bytes) -> None: ...


class Context:
    """The sample being processed. The engine's subclasses charge memory to a budget."""

    # These exist only in a loader.
    pass_name: PassName | None = None
    storage: Storage | None = None
    notes: Notes | None = None
    # The position of the first sample of this one's batch, if that is known.
    batch_position: int | None = None

    def __init__(self, seed: int, epoch: int) -> None:
        self.seed = seed
        self.epoch = epoch
        self.position = self.stage_number = self.attempt = 0
        # Made on demand; whoever starts a stage clears both.
        self.generator: np.random.Generator | None = None
        self.numbers: Draws | None = None

    # Randomness

    def key(self) -> int:
        return derive(self.seed, self.epoch, self.position, self.stage_number, self.attempt)

    def rng(self) -> np.random.Generator:
        if self.generator is None:
            self.generator = np.random.Generator(np.random.PCG64(self.key()))
        return self.generator

    def draws(self) -> Draws:
        if self.numbers is None:
            self.numbers = Draws(self.key())
        return self.numbers

    # Memory

    def output(
        self, maker: object, field: str | Path, shape: tuple[int, ...], dtype: DTypeLike
    ) -> NDArray[Any]:
        """Room for a field of the result: a row of the batch, if `maker` is the last stage."""
        return np.empty(shape, dtype)

    @contextmanager
    def scratch(self, size: int, unseen: int = 0, kept: int = 0) -> Iterator[NDArray[np.uint8]]:
        """Lend `size` bytes, and set aside `unseen` more for what libraries allocate meanwhile.

        `kept` more stay set aside until the sample is finished, for a result that is no row of the batch.
        Call `output` first, and do not nest: waiting for memory while holding some could deadlock.
        """
        yield np.empty(size, np.uint8)

    def spare_bytes(self, most: int) -> int:
        """How much of that is worth asking for, where less would do."""
        return most

    def stacked(self, values: Sequence[Any]) -> NDArray[Any] | None:
        """A field of the batch being collated, if its values already lie side by side."""
        return None

    def leaves_remainder(self, maker: object) -> bool:
        """Whether that stage is to leave its `remainder` to the device."""
        return False

    # Timing and messages

    def spent(self, part: str, seconds: float) -> None:
        """Attribute some of the current stage's time to a part of it."""

    def found(self, kind: str, text: str, amount: float = 0) -> None:
        """Keep something for the loader's report, with the largest amount that it was given."""

    def pulse(self) -> None:
        """Say that long work is alive, so that it is not taken for a stall."""

    def leave_if_unwanted(self) -> None:
        """For code that waits: raises Cancelled once nobody wants its result."""

    def fatal(self, error: Exception) -> Exception:
        """Mark an error as no fault of the sample's, so that `on_error` does not drop it."""
        return error

    def notice(self, text: str) -> None:
        """Warn the user, once for each loader, from whichever process this is."""


class _Active(threading.local):
    context: Context | None = None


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
