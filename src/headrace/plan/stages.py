"""The things that can be done to samples, as opposed to their order."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from headrace.collate.default import collate
from headrace.core.context import Context
from headrace.core.errors import whole_number
from headrace.core.protocols import Group, Stage, is_built_in
from headrace.core.transforms import OnTensors, ignores_arrays


class _Rejected:
    """What a filter leaves in place of a sample."""

    def __reduce__(self) -> str:
        return "REJECTED"


REJECTED = _Rejected()


@dataclass(frozen=True, eq=False)
class PlannedStage:
    """A function at its place in a plan. `number` keys its randomness; reading is number 0."""

    fn: Callable[[Any], Any]
    number: int
    name: str
    is_filter: bool = False
    may_return_none: bool = False
    is_users_code: bool = False
    # Whether the user may still hold its result, and change it.
    shares_results: bool = False
    # A look-up in memory, which is cheaper done in the main process than the data are to copy.
    is_lookup: bool = False
    stacks_in_place: bool = False
    run_many: Callable[[list[Any], Group], list[Any]] | None = None
    # Whether its results depend on which samples `run_many` gets, so that only a failure may part them.
    reads_batches: bool = False

    @classmethod
    def of(
        cls, verb: str, fn: Any, number: int, examples: Callable[[], Iterable[Any]] = tuple
    ) -> PlannedStage:
        if not callable(fn):
            raise TypeError(f".{verb}() takes a function, not {type(fn).__name__}")
        name, is_filter = f"{verb} {number} ({function_name(fn)})", verb == "filter"
        if isinstance(fn, Stage):
            fn = fn.in_set(examples)
        elif ignores_arrays(fn):
            fn = OnTensors(fn)
        return cls.declared(fn, number, name, is_filter)

    @classmethod
    def declared(cls, fn: Any, number: int, name: str, is_filter: bool = False) -> PlannedStage:
        is_users = not is_built_in(fn)
        runs_many = isinstance(fn, Stage) and fn.runs_many and not (is_users or is_filter)
        return cls(
            *(fn, number, name, is_filter),
            is_users_code=is_users,
            shares_results=is_users and not is_filter,
            run_many=fn.run_many if runs_many else None,
        )

    @property
    def gives_several(self) -> bool:
        return isinstance(self.fn, Stage) and self.fn.gives_several

    def apply(self, value: Any, context: Context) -> Any:
        context.stage_number = self.number
        context.generator = context.numbers = None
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


Stages = tuple[PlannedStage, ...]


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
        return PlannedStage(
            *(fn, self.number, "collate"),
            may_return_none=True,
            is_users_code=fn is not collate and not is_built_in(fn),
            stacks_in_place=fn is collate or (isinstance(fn, Stage) and fn.stacks_in_place),
        )

    def count(self, samples: int) -> int:
        return samples // self.size if self.drop_last else -(-samples // self.size)


class Ending(NamedTuple):
    """How samples become a batch, and the stages that the batch then passes through."""

    batching: Batching
    stages: Stages = ()

    @property
    def all_stages(self) -> Stages:
        return (self.batching.stage, *self.stages)

    @property
    def has_users_code(self) -> bool:
        return any(stage.is_users_code for stage in self.all_stages)


@dataclass(frozen=True, eq=False)
class Window:
    """A stream's shuffle."""

    size: int
    seed: int | None
    number: int


def function_name(fn: Any) -> str:
    fn = getattr(fn, "func", fn)  # functools.partial
    return str(getattr(fn, "__name__", type(fn).__name__))
