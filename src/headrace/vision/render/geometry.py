"""Crops, flips, resizes and padding, composed into one window of the source."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from headrace.vision.render.kernels.types import BILINEAR, NEAREST, SUPPORT, Area, Span

if TYPE_CHECKING:
    from headrace.vision.render.steps import Step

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

    def window(self, offset: float, length: float, size: int) -> None:
        """Show that range of the present result, which need not be whole pixels, in `size` pixels."""
        if offset % 1 == length % 1 == 0 and 0 <= offset <= self.size - length:
            self.crop(int(offset), int(length))
        else:
            step = self.extent / self.size
            self.start += (self.size - offset - length if self.flipped else offset) * step
            self.extent = length * step
        self.size = size

    def pad(self, before: int, after: int) -> tuple[float, float]:
        """Widen the window past what may be read. Returns what it covered."""
        start, end, step = self.start, self.start + self.extent, self.extent / self.size
        self.low, self.high = max(self.low, math.floor(start)), min(self.high, math.ceil(end))
        self.start -= (after if self.flipped else before) * step
        self.size += before + after
        self.extent = self.size * step
        return start, end

    def pixels_within(self, ranges: Sequence[tuple[float, float]]) -> slice:
        """The output pixels whose centres lie in all these ranges of the source."""
        step, (starts, ends) = self.extent / self.size, zip(*ranges, strict=True)
        first = min(max(math.ceil((max(starts) - self.start) / step - 0.5), 0), self.size)
        last = min(max(math.ceil((min(ends) - self.start) / step - 0.5), first), self.size)
        return slice(self.size - last, self.size - first) if self.flipped else slice(first, last)

    def scale_source(self, factor: float) -> None:
        self.start, self.extent = self.start * factor, self.extent * factor
        self.low, self.high = math.floor(self.low * factor), math.ceil(self.high * factor - 1e-6)

    def span(self, filter: int, reduction: int = 1) -> Span:
        """In a source that is `reduction` times smaller, and narrowed to what the filter reads."""
        start, extent = self.start / reduction, self.extent / reduction
        reach = SUPPORT[filter] * max(extent / self.size, 1) + 1
        low = max(self.low // reduction, int(start - reach))
        high = min(-(-self.high // reduction), math.ceil(start + extent + reach))
        return Span(start, extent, low, high, self.flipped)


class Border(NamedTuple):
    """Whatever lies outside these ranges of the source has this colour."""

    y: tuple[float, float]
    x: tuple[float, float]
    colour: tuple[int, ...]


@dataclass(slots=True)
class View:
    """A window of an image. `y` and `x` are upright; if `transposed`, `y` runs along the stored rows."""

    y: Axis
    x: Axis
    transposed: bool = False
    filter: int = BILINEAR
    # The innermost comes first.
    borders: tuple[Border, ...] = ()
    # Made to the picture once it is resampled. They do not reach the borders.
    adjustments: tuple[Step, ...] = ()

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

    def copy(self) -> View:
        y, x = (Axis(a.size, a.start, a.extent, a.low, a.high, a.flipped) for a in (self.y, self.x))
        return View(y, x, self.transposed, self.filter, self.borders, self.adjustments)

    def crop(self, top: int, left: int, height: int, width: int) -> None:
        self.y.crop(top, height)
        self.x.crop(left, width)

    def resize(self, height: int, width: int, filter: int) -> None:
        self.y.size, self.x.size, self.filter = height, width, filter

    def flip(self, vertical: bool) -> None:
        axis = self.y if vertical else self.x
        axis.flipped = not axis.flipped

    def pad(self, top: int, left: int, bottom: int, right: int, colour: tuple[int, ...]) -> None:
        self.borders += (Border(self.y.pad(top, bottom), self.x.pad(left, right), colour),)

    def within(self, borders: Sequence[Border]) -> tuple[slice, slice]:
        """The rows and columns that none of these borders covers."""
        return self.y.pixels_within([b.y for b in borders]), self.x.pixels_within([b.x for b in borders])

    def picture(self) -> View | None:
        """The part that shows the source, if any does."""
        if not self.borders:
            return self
        rows, columns = self.within(self.borders)
        if rows.start == rows.stop or columns.start == columns.stop:
            return None
        inner = self.copy()
        inner.borders = inner.adjustments = ()
        inner.crop(rows.start, columns.start, rows.stop - rows.start, columns.stop - columns.start)
        return inner

    def area_read(self, reduction: int) -> Area:
        """Of the stored image, made that many times smaller."""
        if (picture := self.picture()) is None:
            return Area(0, 1, 0, 1)
        down, across = (axis.span(self.filter, reduction) for axis in picture.stored_axes)
        return Area(down.low, down.high, across.low, across.high)

    def scale_source(self, down: float, across: float) -> None:
        """Show the same of a source that has been resized by these factors."""
        self.y.scale_source(down)
        self.x.scale_source(across)
        self.borders = tuple(
            Border((y[0] * down, y[1] * down), (x[0] * across, x[1] * across), colour)
            for y, x, colour in self.borders
        )

    def spare_scale(self) -> float:
        """By how much the source could be smaller."""
        if self.filter == NEAREST:
            return 1
        return min(self.y.extent / self.y.size, self.x.extent / self.x.size) / _LEAST_REMAINING_SCALE

    def allowed_reduction(self) -> int:
        """By how much a JPEG may be decoded smaller: 1, 2, 4 or 8."""
        spare = self.spare_scale()
        return 1 if spare < 2 else 2 if spare < 4 else 4 if spare < 8 else 8
