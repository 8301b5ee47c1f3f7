"""Crops, flips and resizes, composed into one window of the source."""

from __future__ import annotations

import math
from dataclasses import dataclass

from headrace.vision.kernels.types import BILINEAR, NEAREST, SUPPORT, Span

# A reduced-scale decode still leaves at least this much downscaling to the antialiasing filter.
_LEAST_REMAINING_SCALE = 1.5

# For each EXIF orientation: whether the stored image is transposed, and then whether the
# upright one runs against it vertically and horizontally.
_ORIENTATIONS = {
    2: (False, False, True),
    3: (False, True, True),
    4: (False, True, False),
    5: (True, False, False),
    6: (True, False, True),
    7: (True, True, True),
    8: (True, True, False),
}


@dataclass(slots=True)
class Axis:
    """`size` output pixels over [start, start + extent) of the source, reading within [low, high)."""

    size: int
    start: float
    extent: float
    low: int
    high: int
    flipped: bool = False

    @classmethod
    def whole(cls, length: int, flipped: bool = False) -> Axis:
        return cls(length, 0, length, 0, length, flipped)

    @property
    def untouched(self) -> bool:
        """Whether output pixels are source pixels."""
        return self.size == self.extent == self.high - self.low and self.start == self.low

    def crop(self, offset: int, length: int) -> None:
        if self.flipped:
            offset = self.size - offset - length
        if self.untouched:
            # A later resize must not see what this crop removed.
            self.start = self.low = self.low + offset
            self.extent, self.high = length, self.low + length
        else:
            step = self.extent / self.size
            self.start, self.extent = self.start + offset * step, length * step
        self.size = length

    def span(self, filter: int, reduction: int = 1) -> Span:
        """In a source that is `reduction` times smaller, and narrowed to what the filter reads."""
        start, extent = self.start / reduction, self.extent / reduction
        reach = SUPPORT[filter] * max(extent / self.size, 1) + 1
        low = max(self.low // reduction, int(start - reach))
        high = min(-(-self.high // reduction), math.ceil(start + extent + reach))
        return Span(start, extent, low, high, self.flipped)


@dataclass(slots=True)
class View:
    """A window of an image. `y` and `x` are upright; if `transposed`, `y` runs along the stored rows."""

    y: Axis
    x: Axis
    transposed: bool = False
    filter: int = BILINEAR

    @classmethod
    def of(cls, height: int, width: int, orientation: int = 1) -> View:
        """The whole of a stored image, upright."""
        transposed, flip_y, flip_x = _ORIENTATIONS.get(orientation, (False, False, False))
        if transposed:
            height, width = width, height
        return cls(Axis.whole(height, flip_y), Axis.whole(width, flip_x), transposed)

    @property
    def size(self) -> tuple[int, int]:
        return self.y.size, self.x.size

    @property
    def stored_axes(self) -> tuple[Axis, Axis]:
        return (self.x, self.y) if self.transposed else (self.y, self.x)

    @property
    def only_crops(self) -> bool:
        return self.y.untouched and self.x.untouched and not (self.y.flipped or self.x.flipped)

    def crop(self, top: int, left: int, height: int, width: int) -> None:
        self.y.crop(top, height)
        self.x.crop(left, width)

    def resize(self, height: int, width: int, filter: int) -> None:
        self.y.size, self.x.size, self.filter = height, width, filter

    def flip(self, vertical: bool) -> None:
        axis = self.y if vertical else self.x
        axis.flipped = not axis.flipped

    def allowed_reduction(self) -> int:
        """By how much the source may be decoded smaller: 1, 2, 4 or 8."""
        scale = min(self.y.extent / self.y.size, self.x.extent / self.x.size)
        if self.filter == NEAREST or scale < 2 * _LEAST_REMAINING_SCALE:
            return 1
        return max(factor for factor in (2, 4, 8) if scale >= factor * _LEAST_REMAINING_SCALE)
