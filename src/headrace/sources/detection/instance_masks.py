"""A mask for each box that a source reads, as polygons, runs or an id in a file, held in arrays."""

from __future__ import annotations

import math
from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.sources.decimals import Decimals
from headrace.sources.records import Strings
from headrace.vision.targets.runs import counts_of, resized

_POLYGONS, _RUNS, _TEXT, _ID = range(4)
# Further out than this, a corner is no position in a picture.
_FARTHEST = 1e7


class InstanceMasks:
    """An `add_` that raises ValueError has added nothing."""

    def __init__(self) -> None:
        self._kinds = array("B")
        # Two numbers for each mask: the range of its polygons; or where its counts or its text are, and
        # where its size ends; or its id.
        self._spans = array("I")
        self._corners, self._polygon_ends = Decimals(), array("q", [0])
        self._counts, self._texts = array("I"), Strings()
        # Triples of a mask's number, its height and its width, for those that are runs.
        self.run_sizes = array("I")
        # The masks that lost a polygon of under three points.
        self.degenerate = array("I")

    def __len__(self) -> int:
        return len(self._kinds)

    def add_polygons(self, polygons: Sequence[array[float]]) -> None:
        for polygon in polygons:
            if len(polygon) % 2:
                raise ValueError(f"a polygon has {len(polygon)} numbers, which are no pairs of x and y")
            if not math.hypot(*polygon) < _FARTHEST * (len(polygon) + 1):
                raise ValueError("a polygon has a corner that is not a number, or millions of pixels away")
        if any(0 < len(polygon) < 6 for polygon in polygons):
            self.degenerate.append(len(self))
        first = len(self._polygon_ends) - 1
        for polygon in polygons:
            if len(polygon) >= 6:
                self._corners.extend(polygon)
                self._polygon_ends.append(len(self._corners))
        self._add(_POLYGONS, first, len(self._polygon_ends) - 1)

    def add_runs(self, height: int, width: int, written: Any) -> None:
        counts = counts_of(written)
        if not (min(height, width) > 0 and height * width < 1 << 32):
            raise ValueError(f"its size is {width}x{height}")
        if (total := int(counts.sum())) != height * width:
            raise ValueError(
                f"its runs add up to {total:,} pixels, but {width}x{height} has {height * width:,}"
            )
        self.run_sizes.extend((len(self), height, width))
        if isinstance(written, str):
            self._add(_TEXT, len(self._texts), len(self.run_sizes))
            self._texts.append(written)
        else:
            self._add(_RUNS, len(self._counts), len(self.run_sizes))
            self._counts.append(len(counts))
            self._counts.frombytes(counts.astype(np.uint32).tobytes())

    def add_id(self, number: int) -> None:
        """In the image's file of instance ids."""
        self._add(_ID, number, 0)

    def are_lacking(self) -> NDArray[np.bool_]:
        starts, stops = np.array(self._spans).reshape(-1, 2).T
        lacking: NDArray[np.bool_] = (np.array(self._kinds) == _POLYGONS) & (starts == stops)
        return lacking

    def entry(self, number: int, scale: NDArray[np.float64], size: tuple[int, int], file: str) -> Any:
        """As a record has it. `scale` is for x and y, and `size` and `file` are its image's."""
        kind, (start, stop) = self._kinds[number], self._spans[2 * number : 2 * number + 2]
        if kind == _ID:
            return {"path": file, "id": start}
        if kind == _POLYGONS:
            ends = self._polygon_ends
            return [
                (self._corners.between(ends[polygon], ends[polygon + 1]).reshape(-1, 2) * scale).ravel()
                for polygon in range(start, stop)
            ]
        own = self.run_sizes[stop - 2], self.run_sizes[stop - 1]
        counts = self._texts[start] if kind == _TEXT else self._counts_at(start)
        if own != size and (scale != 1).any():
            return {"size": list(size), "counts": resized(counts_of(counts), own, size)}
        return {"size": list(own), "counts": counts}

    def _counts_at(self, start: int) -> NDArray[np.int64]:
        return np.array(self._counts[start + 1 : start + 1 + self._counts[start]], np.int64)

    def _add(self, kind: int, start: int, stop: int) -> None:
        self._kinds.append(kind)
        self._spans.extend((start, stop))
