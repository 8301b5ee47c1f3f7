"""One epoch of a pipeline, cut into pieces of work before anything is loaded."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from headrace.core.keys import derive
from headrace.plan.nodes import Batch, Data, EpochKey, Map, Node, Route
from headrace.plan.share import ALONE, Share
from headrace.plan.stages import Ending, Stages

# Positions are resolved this many at a time, which spreads NumPy's cost per call.
_BLOCK = 2048
# Reordered batches give each step its own range of positions, so that no two samples share a key.
POSITIONS_PER_STEP = 1 << 24
_SUBSTITUTE_SALT = 0x5B57


class Substitutes(Protocol):
    def substitute(self, position: int, attempt: int) -> tuple[Route, Any]:
        """The route and the index of the element that stands in for a failed one."""


@dataclass
class Work:
    """Consecutive samples: a batch or a part of one or, without an `ending`, a run of single samples."""

    inputs: list[Any]
    stages: list[Stages]
    positions: Sequence[int]
    ending: Ending | None = None
    # For a pipeline, whose inputs are record indices. Its work can be thrown away and done again.
    routes: Sequence[Route] = ()
    order: Substitutes | None = None
    end: int = 0
    # For a stream: the bytes of each input, and whether more of the batch is to come.
    sizes: list[int] = field(default_factory=list)
    is_partial: bool = False
    # The worker that must do it, where a drop-in's original fixes that.
    worker: int | None = None
    # How many samples it counts as, if its one input stands for a whole batch.
    samples: int | None = None
    # Whether it repeats a sample, only so that this rank has a last step.
    is_padding: bool = False
    # Whether a failed single sample needs a substitute, so that the ranks keep in step.
    keeps_count: bool = False

    def cut(self, count: int) -> Work:
        """Keep the first `count` single samples, and return the others."""
        rest = replace(self, **{name: getattr(self, name)[count:] for name in _FOR_EACH_SAMPLE})
        for name in _FOR_EACH_SAMPLE:
            setattr(self, name, getattr(self, name)[:count])
        return rest

    def extend(self, more: Work) -> None:
        for name in _FOR_EACH_SAMPLE:
            setattr(self, name, [*getattr(self, name), *getattr(more, name)])
        self.is_partial = more.is_partial

    def record(self, slot: int) -> tuple[int, Any]:
        """A sample's position and its record, as far as that is known without running the user's code."""
        value, stages = self.inputs[slot], self.stages[slot]
        try:
            return self.positions[slot], stages[0].fn(value) if stages and stages[0].is_lookup else value
        except Exception:
            return self.positions[slot], None  # it is raised again, at its place in the order


_FOR_EACH_SAMPLE = "inputs", "stages", "positions", "routes", "sizes"


class Order:
    """A node's elements in one epoch."""

    def __init__(self, node: Node, key: EpochKey, block: int) -> None:
        self._node = node
        self._key = key
        self._block = block
        self._start = 0
        self._routes: list[Route] = []
        self._indices: list[int] = []

    def span(self, start: int, stop: int) -> tuple[list[Route], list[int]]:
        if start < self._start or stop > self._start + len(self._indices):
            end = min(max(stop, start + self._block), self._node.length)
            self._routes, self._indices = self._resolve(start, end)
            self._start = start
        wanted = slice(start - self._start, stop - self._start)
        return self._routes[wanted], self._indices[wanted]

    def work_at(self, positions: range) -> Work:
        if positions.step == 1:
            routes, indices = self.span(positions.start, positions.stop)
        else:
            routes, indices = self._resolve(positions.start, positions.stop, positions.step)
        return Work(indices, [route.stages for route in routes], positions, routes=routes, order=self)

    def at(self, position: int) -> tuple[Route, int]:
        (route,), (index,) = self._resolve(position, position + 1)
        return route, index

    def substitute(self, position: int, attempt: int) -> tuple[Route, int]:
        return self.at(substitute_key(self._key, position, attempt) % self._node.length)

    def _resolve(self, start: int, stop: int, step: int = 1) -> tuple[list[Route], list[int]]:
        return self.at_each(np.arange(start, stop, step))

    def at_each(self, positions: Any) -> tuple[list[Route], list[int]]:
        numbers, indices = self._node.resolve(np.asarray(positions, np.int64), self._key)
        routes = self._node.routes
        return [routes[number] for number in numbers.tolist()], indices.tolist()


def substitute_key(key: EpochKey, position: int, attempt: int) -> int:
    return derive(key.seed, key.epoch, position, attempt, _SUBSTITUTE_SALT)


def counted_node(root: Node) -> Node:
    """The node whose positions a state counts: samples, unless the batches are reordered."""
    node = root
    while isinstance(node, Map):
        node = node.parent
    return node.parent if isinstance(node, Batch) and not node.counts_steps else root


class Planner(ABC):
    """Offers an epoch's work in order. Pipelines, streams and samplers all do it this way."""

    # Whether `next_work` returning None means the end, and not just a pause.
    is_complete = True
    # What to raise after the last work.
    error: BaseException | None = None
    # Whether each piece of work names its worker. It then decides how far to run ahead.
    assigns_workers = False

    @abstractmethod
    def next_work(self, single_samples: int = 1) -> Work | None:
        """The next batch or, if there are no batches, up to that many samples."""

    @abstractmethod
    def describe(self, position: int) -> str: ...

    def after(self, position: int) -> int:
        """Where to resume once that single sample has been delivered."""
        return position + 1

    def refill(self) -> None:  # noqa: B027
        """Called in the consumer's thread before each step, where the user's code may run."""

    def took(self, work: Work, empty: bool) -> None:  # noqa: B027
        """Called there too, as each batch's turn comes. It is `empty` if it has no samples."""


class Schedule(Planner):
    """One rank's work on a pipeline, from `position` on."""

    def __init__(
        self, root: Node, key: EpochKey, position: int = 0, share: Share = ALONE, look_ahead: bool = True
    ) -> None:
        self.position = position
        self._root = root
        self._key = key
        self._share = share
        self._counted = counted_node(root)
        self._size, self._drop_last = _step_shape(root)
        # Among many ranks, a block would hold little but the others' positions.
        is_dense = share.world_size * self._size <= _BLOCK // 2
        self._order = Order(self._counted, key, _BLOCK if look_ahead and is_dense else 0)

    @property
    def steps_left(self) -> int:
        return self._share.steps(self._counted.length - self.position, self._size, self._drop_last)

    def next_work(self, single_samples: int = 1) -> Work | None:
        if (steps := self.steps_left) <= 0:
            return None
        start, length, ranks = self.position, self._counted.length, self._share.world_size
        if self._root.batched:
            end = min(start + ranks * self._size, length)
            own = self._share.part_of(range(start, end))
        else:
            own = range(start + self._share.rank, length, ranks)[: min(single_samples, steps)]
            end = min(start + ranks * max(len(own), 1), length)
        work = self._work_at(own) if own else self._padding(start + self._share.rank)
        work.keeps_count = ranks > 1 and not self._root.batched and self._share.tail != "uneven"
        work.end = self.position = end
        return work

    def position_after(self, steps: int) -> int:
        return self.position + steps * self._share.world_size * self._size

    def after(self, position: int) -> int:
        return min(position - self._share.rank + self._share.world_size, self._counted.length)

    def describe(self, position: int) -> str:
        if self._root.batched:
            return "a batch"
        return describe_record(*self._order.at(position))

    def _work_at(self, positions: range, most: int | None = None) -> Work:
        if self._root.batched and self._counted is self._root:
            (route,), (index,) = self._order.span(positions.start, positions.stop)
            return _reordered_batch(route, index, positions.start, self._key, most)
        work, route = self._order.work_at(positions), self._root.routes[0]
        if isinstance(route.origin, Batch):
            work.ending = Ending(route.origin.batching, route.stages)
        return work

    def _padding(self, position: int) -> Work:
        """One sample from the epoch's start, for a position past its end."""
        repeated = position % self._counted.length
        work = self._work_at(range(repeated, repeated + 1), most=1)
        work.is_padding = True
        if not self._root.batched:
            work.positions = range(position, position + 1)
        return work


def _step_shape(root: Node) -> tuple[int, bool]:
    """How many counted positions a rank takes in a step, and whether a short step is left out."""
    origin = root.routes[0].origin
    if isinstance(origin, Batch) and counted_node(root) is not root:
        return origin.batching.size, origin.batching.drop_last
    return 1, False


def _reordered_batch(route: Route, index: int, step: int, key: EpochKey, most: int | None) -> Work:
    batch = route.origin
    assert isinstance(batch, Batch)
    key = EpochKey() if route.frozen else key
    members, start, count = batch.members(index, key)
    work = Order(members, key, block=0).work_at(range(start, start + count)[:most])
    first = step * POSITIONS_PER_STEP
    work.positions = range(first, first + len(work.inputs))
    work.ending = Ending(batch.batching, route.stages)
    return work


def describe_record(route: Route, index: int) -> str:
    assert isinstance(route.origin, Data)
    return route.origin.describe(index)
