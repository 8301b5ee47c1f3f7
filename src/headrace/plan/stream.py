"""`Stream`: an immutable description of what to load from data that can only be iterated."""

from __future__ import annotations

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from headrace.adapters import for_stream
from headrace.core.errors import whole_number
from headrace.core.protocols import Stage
from headrace.plan.examples import Examples
from headrace.plan.laps import RankPass
from headrace.plan.marks import Skip, Trail
from headrace.plan.mixing import Turns
from headrace.plan.nodes import Batch, EpochKey, Map, Node, Shuffle
from headrace.plan.partners import RUN, AmongThemselves
from headrace.plan.schedule import Schedule
from headrace.plan.share import Share
from headrace.plan.stages import Batching, Ending, PlannedStage, Stages, Window


@dataclass(frozen=True)
class StreamContext:
    """What `make_iterator` receives, if it takes an argument."""

    epoch: int
    rank: int
    world_size: int
    rng: np.random.Generator


class Shards(ABC):
    """A stream's files. `.shuffle` changes their order too, and a pass can start in its middle."""

    # Whether it needs a part of the budget, for bytes that are on their way.
    reads_ahead = False

    @property
    @abstractmethod
    def classes(self) -> tuple[str, ...]: ...

    @abstractmethod
    def examples(self) -> Iterator[Any]:
        """Its first samples, the same in every rank and epoch, outside any loader's budget."""

    @abstractmethod
    def shuffled(self, seed: int | None) -> Shards: ...

    @abstractmethod
    def signature(self) -> str: ...

    @abstractmethod
    def read(self, context: StreamContext, skip: Skip, trail: Trail | None) -> Iterator[Any]:
        """The rank's part, less what it takes from `skip`. `trail` keeps the marks that make that quick."""

    def __call__(self, context: StreamContext) -> Iterator[Any]:
        return self.read(context, Skip(), None)

    def length(self, rank: int, world_size: int) -> int | None:
        """If it is known. No rank has more than the one before it."""
        return None

    def describe(self, seed: int, epoch: int, own: RankPass, number: int) -> str:
        """Where a user finds that item of a pass, if its number tells."""
        return ""


@dataclass(frozen=True)
class Mixture:
    """Streams that take turns. Each rank mixes its own share of each."""

    parts: Sequence[Stream]
    turns: Turns
    classes: Callable[[], tuple[str, ...]]


Origin = Callable[..., Iterable[Any]] | Node | Mixture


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

    def steps_lost(self, inputs: int) -> int:
        """How many fewer steps there are for that many inputs fewer than a whole number of steps."""
        drops = self.ending is not None and self.ending.batching.drop_last
        return -(-inputs // self.step_size) if drops else inputs // self.step_size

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

    def __init__(self, make_iterator: Origin, *, sharded: bool | None = None) -> None:
        make_iterator, sharded = for_stream(make_iterator, sharded)
        if not isinstance(make_iterator, (Node, Mixture)) and not callable(make_iterator):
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
        origin = self._origin
        return origin.classes() if isinstance(origin, Mixture) else tuple(getattr(origin, "classes", ()))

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
        if not isinstance(self._origin, Node):
            stream._origin = _shuffled(self._origin, own_seed)
        return stream

    def batch(
        self, size: int, drop_last: bool = False, collate: Callable[[list[Any]], Any] | None = None
    ) -> Stream:
        """Group `size` consecutive samples. `collate` turns their list into the batch."""
        return self._then(Batching(size, drop_last, collate, self._next_number()))

    def _examples(self) -> Callable[[], Iterable[Any]]:
        if isinstance(self._origin, Shards):
            return self._origin.examples
        if isinstance(self._origin, Mixture):
            return partial(_joined, [part._examples() for part in self._origin.parts])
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


def _shuffled(origin: Origin, seed: int | None) -> Origin:
    """With what can be reordered before it is read."""
    if isinstance(origin, Mixture):
        parts = list(map(copy.copy, origin.parts))
        for part in parts:
            part._origin = _shuffled(part._origin, seed)
        return replace(origin, parts=parts)
    if isinstance(origin, Node):
        return Shuffle(origin, seed)
    return origin.shuffled(seed) if isinstance(origin, Shards) else origin


def _joined(examples: Sequence[Callable[[], Iterable[Any]]]) -> Iterator[Any]:
    for some in examples:
        yield from some()


def origin_of(stream: Stream) -> Origin:
    return stream._origin


def steps_in(stream: Stream) -> list[PlannedStage | Batching]:
    """Those after its origin that see samples."""
    return [step for step in stream._steps if isinstance(step, (PlannedStage, Batching))]


def maps_of(stream: Stream) -> list[PlannedStage]:
    """Those that follow its origin."""
    return [step for step in stream._steps if isinstance(step, PlannedStage) and not step.is_filter]


def is_batched(stream: Stream) -> bool:
    origin = stream._origin
    batched = is_batched(origin.parts[0]) if isinstance(origin, Mixture) else False
    batched = origin.batched if isinstance(origin, Node) else batched
    for step in stream._steps:
        batched = isinstance(step, Batching) or (batched and not isinstance(step, _Unpack))
    return batched


def has_filter(node: Node) -> bool:
    return any(
        any(stage.is_filter for stage in route.stages)
        or (isinstance(route.origin, Batch) and has_filter(route.origin.parent))
        for route in node.routes
    )


def length_of(stream: Stream, rank: int = 0, world_size: int = 1) -> int | None:
    """What a rank's pass yields if no sample fails, or None if only reading it can tell."""
    origin, length = stream._origin, None
    if isinstance(origin, Shards):
        length = origin.length(rank, world_size)
    elif isinstance(origin, Node) and not has_filter(origin):
        length = Schedule(origin, EpochKey(), 0, Share(rank, world_size, "uneven")).steps_left
    elif isinstance(origin, Mixture):
        known = [n for part in origin.parts if (n := length_of(part, rank, world_size)) is not None]
        length = origin.turns.length(known) if len(known) == len(origin.parts) else None
    unbatched = length
    for step in stream._steps:
        if length is None or (isinstance(step, PlannedStage) and step.is_filter):
            return None
        if isinstance(step, Batching):
            unbatched, length = length, step.count(length)
        elif isinstance(step, _Unpack):
            length = unbatched if isinstance(step.stage.fn, AmongThemselves) else None
    return length


def steps_of(stream: Stream, world_size: int) -> int | None:
    """Enough for the longest part or, if short batches are left out, as many as every rank can fill."""
    drops = any(isinstance(step, Batching) and step.drop_last for step in stream._steps)
    return length_of(stream, world_size - 1 if drops else 0, world_size)


def is_sharded(stream: Stream, world_size: int) -> bool | None:
    """None leaves it to the function, which is sharded if it iterates a loader."""
    origin = stream._origin
    for part in origin.parts if isinstance(origin, Mixture) else ():
        is_sharded(part, world_size)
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
    origin = stream._origin
    parts = [f"stream({origin.signature() if isinstance(origin, (Node, Shards)) else ''})"]
    if isinstance(origin, Mixture):
        parts = [f"mix({','.join(map(signature_of, origin.parts))},{origin.turns.signature})"]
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
