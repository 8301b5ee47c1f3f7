"""`Stream`: an immutable description of what to load from data that can only be iterated."""

from __future__ import annotations

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from headrace.adapters import for_stream
from headrace.core.errors import whole_number
from headrace.core.protocols import Stage
from headrace.plan.examples import Examples
from headrace.plan.nodes import Map, Node
from headrace.plan.partners import RUN, AmongThemselves
from headrace.plan.stages import Batching, Ending, PlannedStage, Stages, Window


@dataclass(frozen=True)
class StreamContext:
    """What `make_iterator` receives, if it takes an argument."""

    epoch: int
    rank: int
    world_size: int
    rng: np.random.Generator


class Shards(ABC):
    """A stream's function that reads files, whose order `.shuffle` changes too."""

    # Whether it needs a part of the budget, for bytes that are on their way.
    reads_ahead = False

    @abstractmethod
    def __call__(self, context: StreamContext) -> Iterator[Any]: ...

    @abstractmethod
    def examples(self) -> Iterator[Any]:
        """Its first samples, the same in every rank and epoch, outside any loader's budget."""

    @abstractmethod
    def shuffled(self, seed: int | None) -> Shards: ...

    @abstractmethod
    def signature(self) -> str: ...


@dataclass(frozen=True)
class Section:
    """A stretch of a stream whose samples can be processed independently, in this order."""

    # The stage before it, if each of that one's results is several samples.
    unpacks: PlannedStage | None = None
    window: Window | None = None
    stages: Stages = ()
    ending: Ending | None = None

    @property
    def step_size(self) -> int:
        return self.ending.batching.size if self.ending else 1

    def may_lose(self, failures_leave_gaps: bool) -> bool:
        filters = any(
            stage.is_filter for stage in (*self.stages, *(self.ending.stages if self.ending else ()))
        )
        return filters or (bool(self.stages) and failures_leave_gaps)


class _Unpack(NamedTuple):
    stage: PlannedStage


class Stream:
    """What to load from a function that returns an iterable. It is called once per epoch.

    On several ranks, `sharded` says whether it yields only its own rank's part.
    """

    def __init__(
        self, make_iterator: Callable[..., Iterable[Any]] | Node, *, sharded: bool | None = None
    ) -> None:
        make_iterator, sharded = for_stream(make_iterator, sharded)
        if not isinstance(make_iterator, Node) and not callable(make_iterator):
            raise TypeError(
                f"Stream takes a function that starts a new pass, not a {type(make_iterator).__name__}: "
                "write hr.Stream(generate) rather than hr.Stream(generate())"
            )
        if sharded not in (None, True, False):
            raise TypeError(f"sharded must be True or False, not {sharded!r}")
        self._origin = make_iterator
        self._sharded = isinstance(make_iterator, Shards) or sharded
        self._steps: tuple[PlannedStage | Window | Batching | _Unpack, ...] = ()

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names by label, or () if the source has none."""
        return tuple(getattr(self._origin, "classes", ()))

    def map(self, fn: Callable[[Any], Any]) -> Stream:
        """Transform each sample or, after `.batch`, each batch."""
        stream = self
        if isinstance(fn, Stage) and fn.partners:
            stream = self.batch(RUN, collate=list).map(AmongThemselves(fn.partners))
        stream = stream._then(stage := PlannedStage.of("map", fn, stream._next_number(), self._examples()))
        return stream._then(_Unpack(stage)) if stage.gives_several else stream

    def filter(self, predicate: Callable[[Any], Any]) -> Stream:
        """Keep the samples for which `predicate` is true."""
        return self._then(PlannedStage.of("filter", predicate, self._next_number()))

    def shuffle(self, window: int, *, seed: int | None = None) -> Stream:
        """Draw each sample from a window of that many. What does not fit in memory waits on disk."""
        own_seed = None if seed is None else whole_number("seed", seed)
        stream = self._then(Window(whole_number("window", window, 1), own_seed, self._next_number()))
        if isinstance(self._origin, Shards):
            stream._origin = self._origin.shuffled(own_seed)
        return stream

    def batch(
        self, size: int, drop_last: bool = False, collate: Callable[[list[Any]], Any] | None = None
    ) -> Stream:
        """Group `size` consecutive samples. `collate` turns their list into the batch."""
        return self._then(Batching(size, drop_last, collate, self._next_number()))

    def _examples(self) -> Callable[[], Iterable[Any]]:
        if isinstance(self._origin, Shards):
            return self._origin.examples
        return Examples(self._origin) if isinstance(self._origin, Node) else tuple

    def _next_number(self) -> int:
        before = self._origin.last_stage_number if isinstance(self._origin, Node) else 0
        return before + len(self._steps) + 1

    def _then(self, step: PlannedStage | Window | Batching | _Unpack) -> Stream:
        stream = copy.copy(self)
        if isinstance(self._origin, Node) and isinstance(step, PlannedStage) and not self._steps:
            stream._origin = Map(self._origin, step)
        else:
            stream._steps = (*self._steps, step)
        return stream


def origin_of(stream: Stream) -> Callable[..., Iterable[Any]] | Node:
    return stream._origin


def is_sharded(stream: Stream, world_size: int) -> bool | None:
    """None leaves it to the function, which is sharded if it iterates a loader."""
    origin = stream._origin
    if stream._sharded is None and world_size > 1 and callable(origin) and _takes_context(origin):
        raise ValueError(
            f"on {world_size} ranks, a stream whose function takes a context must say who divides the data. "
            "Pass hr.Stream(fn, sharded=True) if it yields only the part of context.rank, and sharded=False "
            "if it yields everything, of which each rank then keeps its share."
        )
    return stream._sharded


def sections_of(stream: Stream, failures_leave_gaps: bool) -> list[Section]:
    """Cut a stream wherever a step must see which samples came out of the one before."""
    sections = [Section()]
    for step in stream._steps:
        last = sections[-1]
        if isinstance(step, _Unpack):
            sections = [*sections[: -1 if last == Section() else None], Section(unpacks=step.stage)]
        elif isinstance(step, Window):
            if last == Section(last.unpacks):
                sections[-1] = replace(last, window=step)
            else:
                sections.append(Section(window=step))
        elif isinstance(step, Batching):
            if last.ending or last.may_lose(failures_leave_gaps):
                sections.append(Section(ending=Ending(step)))
            else:
                sections[-1] = replace(last, ending=Ending(step))
        elif last.ending:
            sections[-1] = replace(last, ending=last.ending._replace(stages=(*last.ending.stages, step)))
        else:
            sections[-1] = replace(last, stages=(*last.stages, step))
    return [] if isinstance(stream._origin, Node) and not stream._steps else sections


def ending_losslessly(sections: list[Section], failures_leave_gaps: bool) -> list[Section]:
    """With a last section that leaves nothing out, so that its inputs tell how many steps there are."""
    is_lossless = sections and not sections[-1].may_lose(failures_leave_gaps)
    return sections if is_lossless else [*sections, Section()]


def signature_of(stream: Stream) -> str:
    """What decides the order, so that a state is never resumed on another."""
    parts = [f"stream({stream._origin.signature() if isinstance(stream._origin, (Node, Shards)) else ''})"]
    for step in stream._steps:
        if isinstance(step, Window):
            parts.append(f"shuffle({step.size},{step.seed})")
        elif isinstance(step, Batching):
            parts.append(f"batch({step.size})")
    return ".".join(parts)


def start_pass(make_iterator: Callable[..., Iterable[Any]], context: StreamContext) -> Iterator[Any]:
    iterator = iter(make_iterator(context) if _takes_context(make_iterator) else make_iterator())
    if inspect.isgenerator(iterator) and inspect.getgeneratorstate(iterator) == inspect.GEN_CLOSED:
        raise ValueError("the stream's function returned a generator that is used up; it must make a new one")
    return iterator


def _takes_context(make_iterator: Callable[..., Any]) -> bool:
    try:
        parameters = list(inspect.signature(make_iterator).parameters.values())
    except (TypeError, ValueError):
        return False
    if not parameters or parameters[0].kind not in (
        inspect.Parameter.POSITIONAL_ONLY,
        inspect.Parameter.POSITIONAL_OR_KEYWORD,
    ):
        return False
    first = parameters[0]
    return first.default is first.empty or first.name in ("context", "ctx")
