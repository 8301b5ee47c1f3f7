"""One epoch of a pipeline, cut into pieces of work before anything is loaded."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from headrace.core.keys import derive
from headrace.plan.nodes import Batch, EpochKey, Map, Node, Route, Source
from headrace.plan.stages import Batching, Stage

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
    """Consecutive samples: one batch, or a run of single samples if `batching` is None."""

    inputs: list[Any]
    stages: list[tuple[Stage, ...]]
    positions: Sequence[int]
    batching: Batching | None = None
    batch_stages: tuple[Stage, ...] = ()
    # The rest is for pipelines, whose inputs are record indices.
    routes: Sequence[Route] = ()
    order: Substitutes | None = None
    end: int = 0
    # The worker that must do it, where a drop-in's original fixes that.
    worker: int | None = None
    # How many samples it counts as, if its one input stands for a whole batch.
    samples: int | None = None

    def cut(self, count: int) -> Work:
        """Keep the first `count` single samples, and return the others."""
        rest = Work(self.inputs[count:], self.stages[count:], self.positions[count:])
        rest.routes, rest.order = self.routes[count:], self.order
        self.inputs, self.stages = self.inputs[:count], self.stages[:count]
        self.positions, self.routes = self.positions[:count], self.routes[:count]
        return rest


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

    def at(self, position: int) -> tuple[Route, int]:
        (route,), (index,) = self._resolve(position, position + 1)
        return route, index

    def substitute(self, position: int, attempt: int) -> tuple[Route, int]:
        return self.at(substitute_key(self._key, position, attempt) % self._node.length)

    def _resolve(self, start: int, stop: int) -> tuple[list[Route], list[int]]:
        numbers, indices = self._node.resolve(np.arange(start, stop, dtype=np.int64), self._key)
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
    """Hands out an epoch's work in order."""

    # Whether `next_work` returning None means the end, and not just a pause until `refill`.
    is_complete = True
    # Whether each piece of work names its worker.
    assigns_workers = False
    # Whether its work is always a batch of records that pass through one stage.
    may_sprint = False

    @abstractmethod
    def next_work(self, single_samples: int = 1) -> Work | None:
        """The next batch or, if there are no batches, up to that many samples."""

    @abstractmethod
    def describe(self, position: int) -> str: ...

    def refill(self) -> None:  # noqa: B027
        """Called in the consumer's thread before each step, where the user's code may run."""

    def took(self, work: Work, empty: bool) -> None:  # noqa: B027
        """Called there too, as each batch's turn comes. It is `empty` if it has no samples."""


class Schedule(Planner):
    """A pipeline's work, from `position` on."""

    def __init__(self, root: Node, key: EpochKey, position: int = 0, look_ahead: bool = True) -> None:
        self.position = position
        self._root = root
        self._key = key
        self._counted = counted_node(root)
        self._order = Order(self._counted, key, _BLOCK if look_ahead else 0)

    def next_work(self, single_samples: int = 1) -> Work | None:
        start, left = self.position, self._counted.length - self.position
        if left <= 0:
            return None
        if not self._root.batched:
            work = _work(self._order, start, min(single_samples, left))
        elif self._counted is self._root:
            (route,), (index,) = self._order.span(start, start + 1)
            work = reordered_batch(route, index, start, self._key)
        else:
            route = self._root.routes[0]
            assert isinstance(route.origin, Batch)
            batching = route.origin.batching
            if batching.drop_last and left < batching.size:
                return None
            work = _work(self._order, start, min(batching.size, left))
            work.batching, work.batch_stages = batching, route.stages
        self.position = work.end
        return work

    def describe(self, position: int) -> str:
        if self._root.batched:
            return "a batch"
        return describe_record(*self._order.at(position))


def reordered_batch(route: Route, index: int, step: int, key: EpochKey) -> Work:
    batch = route.origin
    assert isinstance(batch, Batch)
    key = EpochKey() if route.frozen else key
    members, start, count = batch.members(index, key)
    work = _work(Order(members, key, block=0), start, count)
    first = step * POSITIONS_PER_STEP
    work.positions = range(first, first + len(work.inputs))
    work.batching, work.batch_stages, work.end = batch.batching, route.stages, step + 1
    return work


def _work(order: Order, start: int, count: int) -> Work:
    routes, indices = order.span(start, start + count)
    stages = [route.stages for route in routes]
    return Work(indices, stages, range(start, start + count), routes=routes, order=order, end=start + count)


def describe_record(route: Route, index: int) -> str:
    assert isinstance(route.origin, Source)
    return route.origin.describe(index)
