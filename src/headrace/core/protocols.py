"""What a source and a stage may declare. A plain sequence and a plain function declare nothing."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from numpy.typing import DTypeLike, NDArray

from headrace.core.context import Context
from headrace.core.nest import Path
from headrace.core.remainder import Remainder

# From `run_many`: this sample is to go through its stages by itself.
LATER: Any = object()


class Source(ABC):
    """Light records that are quick to look up. They stay in the loader's process. Each is a new object."""

    # The class names by label, and what `Pipeline.info` shows.
    classes: tuple[str, ...] = ()
    read_info: dict[str, Any]

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, index: int) -> Any: ...

    def read_many(self, indices: Sequence[int]) -> list[Any]:
        return list(map(self.__getitem__, indices))

    def describe_record(self, index: int) -> str:
        """Where a user finds it, for messages: a file and a line, say."""
        return ""

    @property
    def has_class_names(self) -> bool:
        return bool(self.classes)


@dataclass
class Group:
    """The samples of one `run_many`."""

    context: Context
    positions: Sequence[int]
    # Each sample's row of the batch.
    rows: Sequence[int]
    # A field of the batch, by its name and one sample's shape and dtype. Only the last stage gets one.
    column: Callable[[str | Path, tuple[int, ...], DTypeLike], NDArray[Any] | None]
    # The stage that comes next.
    following: Stage | None = None
    # A stage adds what must still be true when all stages are done. If one is not, each sample is made again.
    conditions: list[Callable[[], bool]] = field(default_factory=list)


class Partners(Sequence[Any]):
    """What a stage with `partners` is given by a pipeline. Its `only_reads` field may be lent in them."""

    @abstractmethod
    def held(self) -> bool:
        """Whether what was lent stayed as it was. If not, these are copies from now on: run again."""


class Stage(ABC):
    """A function of a sample, or of a batch, that says more about itself."""

    # Whether it is safe in threads, draws only from its context, and keeps no hold on its result.
    # Every other stage counts as the user's code. A subclass that has its own `__call__` must say so again.
    is_built_in: bool = False
    # Whether `run_many` is worth calling.
    runs_many: bool = False
    # Whether it returns a list of samples, which the next step sees one by one. `.map` then gives a stream.
    gives_several: ClassVar[bool] = False
    # If not 0, it is given a list: the sample, and that many others drawn from the same pipeline.
    partners: int = 0
    # A field that it replaces without writing to it, and so may be lent a read-only view of.
    only_reads: ClassVar[str | None] = None
    # For a collation: whether it takes fields that were written straight into the batch.
    stacks_in_place: ClassVar[bool] = False
    # The work that it would leave to the device. It does so only if its context says `leaves_remainder`.
    remainder: Remainder | None = None

    def __init_subclass__(cls) -> None:
        if "__call__" in vars(cls) and "is_built_in" not in vars(cls):
            cls.is_built_in = False

    @abstractmethod
    def __call__(self, sample: Any, /) -> Any: ...

    def run_many(self, samples: list[Any], group: Group) -> list[Any]:
        """What `__call__` would give for each, or LATER, as for one that would fail."""
        return [LATER] * len(samples)

    def lend(self, sample: Any, field: str, conditions: list[Callable[[], bool]]) -> Any:
        """What `__call__` gives, but `field` may be a read-only view, right while `conditions` hold."""
        return self(sample)

    def carries(self, remainder: Remainder) -> Remainder | None:
        """What is left to do if it is given values that lack this work, or None if it needs them finished."""
        return None

    def wrapped(self) -> Sequence[Any]:
        """The functions that it was given, and calls."""
        return ()

    def in_set(self, examples: Callable[[], Iterable[Any]]) -> Stage:
        """The stage to map over the set that these records are from."""
        return self


def is_built_in(fn: Any) -> bool:
    """Python's own, such as `list` and `abs`, count too."""
    if isinstance(fn, Stage):
        return fn.is_built_in and all(map(is_built_in, fn.wrapped()))
    return getattr(fn, "__module__", None) == "builtins"
