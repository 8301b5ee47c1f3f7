"""The things that can be done to samples, as opposed to their order."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from headrace.core.context import SampleContext
from headrace.core.errors import whole_number


class _Rejected:
    """What a filter leaves in place of a sample."""


REJECTED = _Rejected()


@dataclass(frozen=True, eq=False)
class Stage:
    """One function of a sample or a batch. `number` keys its randomness; reading is number 0."""

    fn: Callable[[Any], Any]
    number: int
    name: str
    is_filter: bool = False

    @classmethod
    def of(cls, verb: str, fn: Callable[[Any], Any], number: int) -> Stage:
        if not callable(fn):
            raise TypeError(f".{verb}() takes a function, not {type(fn).__name__}")
        return cls(fn, number, f"{verb} {number} ({function_name(fn)})", verb == "filter")

    def apply(self, value: Any, context: SampleContext) -> Any:
        context.stage_number = self.number
        context.generator = context.dice = None
        result = self.fn(value)
        if self.is_filter:
            return value if result else REJECTED
        if result is None:
            raise TypeError(
                f"{self.name} returned None. If it catches errors, let them through and choose on_error=; "
                "to leave samples out, use .select() or .filter()."
            )
        return result


@dataclass(frozen=True, eq=False)
class Batching:
    size: int
    drop_last: bool
    collate: Callable[[list[Any]], Any] | None
    number: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", whole_number("the batch size", self.size, 1))
        if self.collate is not None and not callable(self.collate):
            raise TypeError(f"collate must be a function of a list of samples, not {self.collate!r}")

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
