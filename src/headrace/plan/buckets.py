"""Batches of similar length, planned before anything is loaded.

The samples are sorted once and cut into buckets, each of a fixed number of batches. An epoch shuffles
within each bucket and then shuffles the batches, so their number never changes.
"""

from __future__ import annotations

import bisect
import zlib
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from headrace.core.keys import derive
from headrace.plan.nodes import Batch, EpochKey, Node, Route
from headrace.plan.permutation import Indices, permute
from headrace.plan.stages import Batching

Lengths = NDArray[np.float64]

# The share of padding that one batch may have, tried in this order until the whole is within its limit.
_TOLERANCES = (1.0, 0.5, 0.3, 0.2, 0.15)


@dataclass(frozen=True)
class Limits:
    padded: float
    size: int
    waste: float


class Buckets(Batch):
    counts_steps = True

    def __init__(
        self, parent: Node, batching: Batching, lengths: Lengths, limits: Limits, seed: int | None
    ) -> None:
        # A file whose header could not be read has length 0. It must not make a batch of its own.
        positive = lengths[lengths > 0]
        lengths = np.maximum(lengths, positive.min() if positive.size else limits.padded / limits.size)
        self._ranking = np.argsort(-lengths, kind="stable").astype(np.int64)
        self._lengths = lengths[self._ranking]
        self._limits = limits
        self._seed = seed
        self._starts, self._sizes = _plan(self._lengths, limits)
        self._first_steps = np.cumsum([0, *(-(-np.diff(self._starts) // self._sizes))]).tolist()
        self._checksum = zlib.crc32(
            repr((self._starts, self._sizes)).encode(), zlib.crc32(self._ranking.data)
        )
        super().__init__(parent, replace(batching, size=max(self._sizes, default=1)))
        self.length = int(self._first_steps[-1])
        self.stable = False

    def resolve(self, positions: Indices, key: EpochKey) -> tuple[Indices, Indices]:
        return np.zeros_like(positions), permute(positions, self.length, key.for_stage(self._seed))

    def signature(self) -> str:
        return f"bucket({self.parent.signature()},{self._checksum},{self._seed})"

    def members(self, index: int, key: EpochKey) -> tuple[Node, int, int]:
        bucket = bisect.bisect_right(self._first_steps, index) - 1
        start, stop, size = self._starts[bucket], self._starts[bucket + 1], self._sizes[bucket]
        first = (index - self._first_steps[bucket]) * size
        count = min(size, stop - start - first)
        # A substitute may be any sample that keeps the batch under the cap.
        too_long = bisect.bisect_left(
            self._lengths, True, hi=start, key=lambda length: length * count <= self._limits.padded
        )
        order = derive(key.for_stage(self._seed), bucket)
        members = _Mixed(self.parent, self._ranking, range(start, stop), order, too_long)
        return members, start - too_long + first, count


class _Mixed(Node):
    """The ranked samples from `skipped` on, with one bucket of them shuffled."""

    def __init__(self, parent: Node, ranking: Indices, bucket: range, key: int, skipped: int) -> None:
        self._parent, self._ranking, self._bucket, self._key = parent, ranking, bucket, key
        self._skipped = skipped
        self.length = len(ranking) - skipped
        self.routes: tuple[Route, ...] = parent.routes
        self.stable = False

    def resolve(self, positions: Indices, key: EpochKey) -> tuple[Indices, Indices]:
        ranks, bucket = positions + self._skipped, self._bucket
        inside = (bucket.start <= ranks) & (ranks < bucket.stop)
        ranks[inside] = bucket.start + permute(ranks[inside] - bucket.start, len(bucket), self._key)
        return self._parent.resolve(self._ranking[ranks], key)

    def signature(self) -> str:
        return self._parent.signature()


def _plan(lengths: Lengths, limits: Limits) -> tuple[list[int], list[int]]:
    """Where each bucket starts in the descending `lengths`, with their end, and its batch size."""
    totals = np.concatenate([[0], np.cumsum(lengths)])
    for tolerance in _TOLERANCES:
        starts, sizes = _cut(lengths, totals, limits, max(tolerance, limits.waste))
        if totals[-1] >= (1 - limits.waste) * np.sum(lengths[starts[:-1]] * np.diff(starts)):
            return starts, sizes
    return _cut(lengths, totals, limits, limits.waste)


def _cut(lengths: Lengths, totals: Lengths, limits: Limits, tolerance: float) -> tuple[list[int], list[int]]:
    starts, sizes = [0], []
    while (start := starts[-1]) < len(lengths):
        size = int(min(limits.padded // lengths[start], limits.size, len(lengths) - start))
        # Half of the allowed padding is spent on mixing neighbouring batches.
        batches = _run(lengths, totals, start, min(limits.waste, 0.2) / 2) // size
        if not batches:
            batches, size = 1, min(size, _run(lengths, totals, start, tolerance))
        starts.append(start + batches * size)
        sizes.append(size)
    return starts, sizes


def _run(lengths: Lengths, totals: Lengths, start: int, waste: float) -> int:
    """How many samples from `start` on can be padded to the first with no more than that waste."""
    least = (1 - waste - 1e-9) * lengths[start]
    counts = range(1, len(lengths) - start + 1)
    return max(
        bisect.bisect_left(counts, True, key=lambda n: totals[start + n] - totals[start] < n * least), 1
    )
