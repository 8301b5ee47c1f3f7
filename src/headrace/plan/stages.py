"""The things that can be done to samples, as opposed to their order."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from headrace.collate.default import collate
from headrace.core.context import Context
from headrace.core.described import Described
from headrace.core.errors import whole_number
from headrace.core.transforms import OnTensors, ignores_arrays


class _Rejected:
    """What a filter leaves in place of a sample."""

    def __reduce__(self) -> str:
        return "REJECTED"


REJECTED = _Rejected()


@dataclass(frozen=True, eq=False)
class PlannedStage:
    """One function of a sample or a batch. `number` keys its randomness; reading is number 0."""

    fn: Callable[[Any], Any]
    number: int
    name: str
    is_filter: bool = False
    may_return_none: bool = False
    # A look-up in memory, which is cheaper done in the main process than the data are to copy.
    is_lookup: bool = False
    # A collation that takes fields which were written straight into the batch.
    stacks_in_place: bool = False

    @classmethod
    def of(
        cls, verb: str, fn: Any, number: int, examples: Callable[[], Iterable[Any]] = tuple
    ) -> PlannedStage:
        if not callable(fn):
            raise TypeError(f".{verb}() takes a function, not {type(fn).__name__}")
        name = f"{verb} {number} ({function_name(fn)})"
        if isinstance(fn, Described):
            fn = fn.in_set(examples)
        elif ignores_arrays(fn):
            fn = OnTensors(fn)
        return cls(fn, number, name, verb == "filter")

    def apply(self, value: Any, context: Context) -> Any:
        context.stage_number = self.number
        context.generator = context.dice = None
        return self.outcome(value, self.fn(value))

    def outcome(self, value: Any, result: Any) -> Any:
        if self.is_filter:
            return value if result else REJECTED
        if result is None and not self.may_return_none:
            raise TypeError(
                f"{self.name} returned None. If it catches errors, let them through and choose on_error=; "
                "None cannot stand for a sample that is left out."
            )
        return result


@dataclass(frozen=True, eq=False)
class Batching:
    size: int
    drop_last: bool
    collate: Callable[[list[Any]], Any] | None
    number: int
    # For inputs whose end shows only as they are read: whether a short batch is left out.
    only_full: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", whole_number("the batch size", self.size, 1))
        if self.collate is not None and not callable(self.collate):
            raise TypeError(f"collate must be a function of a list of samples, not {self.collate!r}")

    @cached_property
    def stage(self) -> PlannedStage:
        fn = self.collate or collate
        in_place = fn is collate or hasattr(fn, "stacks_in_place")
        return PlannedStage(fn, self.number, "collate", may_return_none=True, stacks_in_place=in_place)

    def count(self, samples: int) -> int:
        return samples // self.size if self.drop_last else -(-samples // self.size)


@dataclass(frozen=True, eq=False)
class Window:
    """A stream's shuffle."""

    size: int
    seed: int | None
    number: int


def function_name(fn: Any) -> str:
    fn = getattr(fn, "func", fn)  # functools.partial
    return str(getattr(fn, "__name__", type(fn).__name__))
