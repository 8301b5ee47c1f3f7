"""The kernel calls that make one sample's pixels, and the scratch that they need."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.vision.render.geometry import View
from headrace.vision.render.kernels.types import Area, Call, Pixels, Region

_SCRATCH = 0


@dataclass(eq=False, slots=True)
class Picture:
    """An image that is read. Sizes are those that it is stored at."""

    height: int
    width: int
    orientation: int = 1
    may_reduce: bool = False
    # Its pixels, or what decodes them.
    source: Any = None

    @property
    def pixels(self) -> Pixels | None:
        return self.source if isinstance(self.source, np.ndarray) else None


@dataclass(slots=True)
class Segment:
    """Calls whose input is a decoded area of a picture, made `reduction` times smaller."""

    picture: Picture | None
    reduction: int
    area: Area
    calls: list[Call] = field(default_factory=list)


class Program:
    def __init__(self, pixel_bytes: int = 3) -> None:
        self._pixel_bytes = pixel_bytes
        self.segments: list[Segment] = []
        # The first is the scratch, which is set just before the calls are run.
        self.arrays: list[Any] = [None]
        self.scratch_bytes = 0
        # Of the largest picture that needs no decoding.
        self.given_bytes = 0
        # The numbers of each `Erase` that is left to the device.
        self.erasures_left: list[tuple[float, ...]] = []
        # The ranges of the scratch that are in use, in order.
        self._taken: list[tuple[int, int]] = []

    def read(self, picture: Picture, views: Sequence[View]) -> int:
        """Make it the input, unless it is already. Returns its reduction.

        Calls name pixels in memory themselves. Several then share a segment, and so one release of the GIL.
        """
        if (pixels := picture.pixels) is not None:
            self.given_bytes = max(self.given_bytes, pixels.nbytes)
            return 1
        if not (self.segments and self.segments[-1].picture is picture):
            reduction = min([view.allowed_reduction() for view in views]) if picture.may_reduce else 1
            tops, bottoms, lefts, rights = zip(*[view.area_read(reduction) for view in views], strict=True)
            area = Area(min(tops), max(bottoms), min(lefts), max(rights))
            self.segments.append(Segment(picture, reduction, area))
        return self.segments[-1].reduction

    def add(self, kernel: int, source: Region | Pixels | None, target: Region, *numbers: float) -> None:
        if not self.segments:
            self.segments.append(Segment(None, 1, Area(0, 1, 0, 1)))
        self.segments[-1].calls.append((kernel, source, target, numbers))

    def result(self, array: NDArray[Any], size: tuple[int, int]) -> Region:
        self.arrays.append(array)
        return len(self.arrays) - 1, 0, *size, size[1] * self._pixel_bytes

    def new(self, height: int, width: int) -> Region:
        size, start, at = -(-height * width * self._pixel_bytes // 64) * 64, 0, 0
        while at < len(self._taken) and self._taken[at][0] - start < size:
            start, at = self._taken[at][1], at + 1
        self._taken.insert(at, (start, start + size))
        self.scratch_bytes = max(self.scratch_bytes, start + size)
        return _SCRATCH, start, height, width, width * self._pixel_bytes

    def free(self, region: Region) -> None:
        """For one that `new` gave."""
        self._taken = [taken for taken in self._taken if taken[0] != region[1]]

    def part(self, region: Region, rows: slice, columns: slice) -> Region:
        number, offset, _, _, stride = region
        offset += rows.start * stride + columns.start * self._pixel_bytes
        return number, offset, rows.stop - rows.start, columns.stop - columns.start, stride
