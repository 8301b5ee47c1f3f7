"""Key points for each box that a source reads, held in arrays."""

from __future__ import annotations

import math
from array import array
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from headrace.sources.decimals import Decimals

_VISIBILITIES = frozenset({0, 1, 2})
_FARTHEST = 1e7


class KeyPoints:
    def __init__(self) -> None:
        self._numbers, self._ends = Decimals(), array("q", [0])
        # How many each box has in a record. Those that it lacks are not labelled.
        self.count = 0
        self.flip_order: tuple[int, ...] | None = None

    def __len__(self) -> int:
        return len(self._ends) - 1

    def add(self, numbers: Sequence[float]) -> None:
        """Triples of x, y and visibility. If it raises ValueError, it has added nothing."""
        if len(numbers) % 3:
            raise ValueError(f"they are {len(numbers)} numbers, which are no triples of x, y and visibility")
        if odd := set(numbers[2::3]) - _VISIBILITIES:
            raise ValueError(f"a visibility is {odd.pop():g}, and not 0 (not labelled), 1 (hidden) or 2")
        kept = array("d", numbers)
        if not math.hypot(*kept) < _FARTHEST:
            for x in range(0, len(kept), 3):
                if not math.hypot(kept[x], kept[x + 1]) < _FARTHEST:
                    if kept[x + 2]:
                        raise ValueError(
                            f"point {x // 3} is labelled, but is at {kept[x]:g}, {kept[x + 1]:g}"
                        )
                    kept[x] = kept[x + 1] = 0  # some tools write NaN for a point that is not labelled
        self._numbers.extend(kept)
        self._ends.append(len(self._numbers))

    def counts(self) -> NDArray[np.int64]:
        """How many were written for each box."""
        return np.diff(self._ends) // 3

    def of(self, boxes: Sequence[int], scale: NDArray[np.float64]) -> NDArray[np.float32]:
        points = np.zeros((len(boxes), self.count, 3))
        for row, box in zip(points, boxes, strict=True):
            own = self._numbers.between(self._ends[box], self._ends[box + 1]).reshape(-1, 3)
            row[: len(own)] = own
        points[..., :2] *= scale
        return points.astype(np.float32)
