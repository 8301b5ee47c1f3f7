"""An epoch's work as the originals deal it out: batch k goes to worker k modulo their number."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterator
from typing import Any

from headrace.core.errors import printable
from headrace.dropin.batch_reads import Undivided
from headrace.plan.nodes import Data, EpochKey, Route
from headrace.plan.schedule import POSITIONS_PER_STEP, Planner, Work, substitute_key
from headrace.plan.stages import Batching, Ending, PlannedStage

# Substitutes come from the indices that the sampler gives first, since it may cover only part of the dataset.
_SUBSTITUTE_POOL = 256


class DatasetSource(Data):
    def __init__(self, dataset: Any, stage: PlannedStage) -> None:
        self.data = dataset
        self.routes = (Route(self, (stage,)),)

    def describe(self, index: Any) -> str:
        if isinstance(index, Undivided):
            return f"one of the indices {printable(index.indices)[:300]}"
        if isinstance(index, list):
            return f"one of the indices {printable(index)[:300]}"
        return f"index {printable(index)[:300]}{_path_of(self.data, index)}"


def _path_of(dataset: Any, index: Any) -> str:
    """The file behind a sample, for the folder datasets of torchvision and Paddle, and subsets of them."""
    try:
        while type(dataset).__name__ == "Subset":
            dataset, index = dataset.dataset, dataset.indices[index]
        if any(kind.__name__ in ("DatasetFolder", "ImageFolder") for kind in type(dataset).__mro__):
            record = dataset.samples[index]
            return f" ({printable(record if isinstance(record, str) else record[0])})"
    except (AttributeError, LookupError, TypeError):
        pass
    return ""


class _InTurn(Planner):
    assigns_workers = True

    def __init__(self, stage: PlannedStage, batching: Batching, workers: int, depth: int) -> None:
        self._stages = (stage,)
        self._batching = batching
        self._workers = max(workers, 1)
        self._depth = depth
        self._ready: deque[Work] = deque()
        # Dealt, and not yet delivered.
        self._open: deque[Work] = deque()
        self.is_complete = False
        self.position = 0

    def next_work(self, single_samples: int = 1) -> Work | None:
        return self._ready.popleft() if self._ready else None

    def took(self, work: Work, empty: bool) -> None:
        self._open.popleft()
        self.position = work.end

    def _deal(self, inputs: list[Any], step: int, worker: int) -> Work:
        first = step * POSITIONS_PER_STEP
        positions = range(first, first + len(inputs))
        return Work(
            inputs,
            [self._stages] * len(inputs),
            positions,
            Ending(self._batching),
            end=step + 1,
            worker=worker,
        )

    def _offer(self, work: Work) -> None:
        self._open.append(work)
        self._ready.append(work)


class SamplerPlanner(_InTurn):
    def __init__(
        self,
        batches: Iterator[list[Any]],
        first_step: int,
        route: Route,
        batching: Batching,
        workers: int,
        depth: int,
        key: EpochKey,
        substitutes: bool,
    ) -> None:
        """`batches` starts at the epoch's first step, and those before `first_step` are passed over."""
        super().__init__(route.stages[0], batching, workers, depth)
        self._route = route
        self.next_worker = first_step % self._workers
        self._key = key
        self._pool: list[Any] = []
        self._steps = itertools.islice(
            enumerate(self._pooling(batches) if substitutes else batches), first_step, None
        )

    def _pooling(self, batches: Iterator[list[Any]]) -> Iterator[list[Any]]:
        drawn = []
        while len(self._pool) < _SUBSTITUTE_POOL and (batch := next(batches, None)) is not None:
            drawn.append(batch)
            self._pool += batch
        yield from itertools.chain(drawn, batches)

    def refill(self) -> None:
        while len(self._open) < self._depth and not self.is_complete:
            step, indices = next(self._steps, (0, None))
            if indices is None:
                self.is_complete = True
            elif not indices:
                raise ValueError(f"the batch sampler gave an empty batch at step {step}")
            else:
                work = self._deal(indices, step, self.next_worker)
                self.next_worker = (self.next_worker + 1) % self._workers
                work.routes, work.order = [self._route] * len(indices), self
                if len(indices) == 1 and isinstance(indices[0], list):
                    work.samples = len(indices[0])
                self._offer(work)

    def start_again(self) -> None:
        """Hand out all that was not delivered, to a new run."""
        self._ready = deque(self._open)

    def substitute(self, position: int, attempt: int) -> tuple[Route, Any]:
        return self._route, self._pool[substitute_key(self._key, position, attempt) % len(self._pool)]

    def describe(self, position: int) -> str:
        return f"batch {position // POSITIONS_PER_STEP}"


class IterablePlanner(_InTurn):
    """Asks each worker in turn for a batch, until it has none left."""

    def __init__(
        self, number: int, stage: PlannedStage, batching: Batching, workers: int, depth: int
    ) -> None:
        super().__init__(stage, batching, workers, depth)
        self._number = number
        self._live = set(range(self._workers))
        self._steps = itertools.count()

    def refill(self) -> None:
        while len(self._open) < self._depth and self._live:
            step = next(self._steps)
            if step % self._workers in self._live:
                self._offer(self._deal([self._number] * self._batching.size, step, step % self._workers))
        self.is_complete = not self._live

    def took(self, work: Work, empty: bool) -> None:
        super().took(work, empty)
        if empty and work.worker is not None:
            self._live.discard(work.worker)

    def describe(self, position: int) -> str:
        step, slot = divmod(position, POSITIONS_PER_STEP)
        turn, worker = divmod(step, self._workers)
        return f"item {turn * self._batching.size + slot}" + (
            f" of worker {worker}" if self._workers > 1 else ""
        )
