"""The ops that `Load` takes. They see an image's size, never its pixels."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from numbers import Real
from typing import Any, NoReturn

from headrace.core.errors import one_of, whole_number
from headrace.core.keys import Draws
from headrace.vision.kernels.types import BRIGHTNESS, CONTRAST, FILTERS, HUE, SATURATION, Levels
from headrace.vision.recipe import Adjustment, Recipe, Rotation

Size = int | Sequence[int]
Range = float | Sequence[float]


class Op(ABC):
    @abstractmethod
    def plan(self, recipe: Recipe, draws: Draws) -> None:
        """Decide what happens to this image."""

    def __call__(self, *_: object) -> NoReturn:
        name = type(self).__name__
        raise TypeError(f"{name} works inside Load: write .map(vision.Load({name}(...)))")


class Resize(Op):
    """To a short side of `size`, or to exactly (height, width). Downscaling is antialiased."""

    def __init__(self, size: Size, filter: str = "bilinear") -> None:
        self._size = _size(size)
        self._keeps_aspect = isinstance(size, Real)
        self._filter = _filter(filter)

    def plan(self, recipe: Recipe, draws: Draws) -> None:
        size = self._size
        if self._keeps_aspect:
            height, width = recipe.view.size
            size = size[0] * height // min(height, width), size[0] * width // min(height, width)
        recipe.view.resize(*size, self._filter)


class _Crop(Op):
    def __init__(self, size: Size) -> None:
        self._size = _size(size)

    def _spare(self, recipe: Recipe) -> tuple[int, int]:
        (height, width), (wanted_height, wanted_width) = recipe.view.size, self._size
        if height < wanted_height or width < wanted_width:
            raise ValueError(
                f"{type(self).__name__} cannot take {wanted_height}x{wanted_width} (height x width) from an "
                f"image of {height}x{width}. Put Resize({max(self._size)}) or larger before it."
            )
        return height - wanted_height, width - wanted_width


class CenterCrop(_Crop):
    """The middle `size` x `size` pixels, or (height, width)."""

    def plan(self, recipe: Recipe, draws: Draws) -> None:
        rows, columns = self._spare(recipe)
        recipe.view.crop(round(rows / 2), round(columns / 2), *self._size)


class RandomCrop(_Crop):
    """`size` x `size` pixels, or (height, width), from anywhere."""

    def plan(self, recipe: Recipe, draws: Draws) -> None:
        rows, columns = self._spare(recipe)
        recipe.view.crop(draws.below(rows + 1), draws.below(columns + 1), *self._size)


class RandomResizedCrop(Op):
    """A window with a share of the area in `scale` and a width over height in `ratio`, resized to `size`."""

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        filter: str = "bilinear",
    ) -> None:
        self._size = _size(size)
        self._scale = _interval("scale", scale, 0, math.inf)
        self._ratio = _interval("ratio", ratio, 1e-6, math.inf)
        self._log_ratio = math.log(self._ratio[0]), math.log(self._ratio[1])
        self._filter = _filter(filter)

    def plan(self, recipe: Recipe, draws: Draws) -> None:
        recipe.view.crop(*self._window(*recipe.view.size, draws))
        recipe.view.resize(*self._size, self._filter)

    def _window(self, height: int, width: int, draws: Draws) -> tuple[int, int, int, int]:
        for _ in range(10):
            area = height * width * draws.uniform(*self._scale)
            ratio = math.exp(draws.uniform(*self._log_ratio))
            rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < rows <= height and 0 < columns <= width:
                return draws.below(height - rows + 1), draws.below(width - columns + 1), rows, columns
        # No draw fitted: take the largest central window of an allowed shape.
        rows = max(1, min(height, round(width / self._ratio[0])))
        columns = max(1, min(width, round(height * self._ratio[1])))
        return (height - rows) // 2, (width - columns) // 2, rows, columns


class Flip(Op):
    """Mirror left to right, or top to bottom, with probability `p`."""

    def __init__(self, p: float = 0.5, vertical: bool = False) -> None:
        if isinstance(p, bool) or not _numbers([p], 1) or not 0 <= p <= 1:
            raise ValueError(f"p must be a probability from 0 to 1, not {p!r}")
        self._p = p
        self._vertical = vertical

    def plan(self, recipe: Recipe, draws: Draws) -> None:
        if draws.uniform() < self._p:
            recipe.view.flip(self._vertical)


class Rotate(Op):
    """Turn by up to `degrees` either way, or counter-clockwise within (least, most). Corners are black."""

    def __init__(self, degrees: Range) -> None:
        self._degrees = _around("degrees", degrees, 0, -360, 360)

    def plan(self, recipe: Recipe, draws: Draws) -> None:
        if degrees := draws.uniform(*self._degrees):
            recipe.add(Rotation(degrees))


class ColorJitter(Op):
    """Random brightness, contrast, saturation and hue, in random order, with torchvision's arguments."""

    def __init__(
        self, brightness: Range = 0, contrast: Range = 0, saturation: Range = 0, hue: Range = 0
    ) -> None:
        ranges = {
            BRIGHTNESS: _around("brightness", brightness, 1, 0, 1000),
            CONTRAST: _around("contrast", contrast, 1, 0, 1000),
            SATURATION: _around("saturation", saturation, 1, 0, 1000),
            HUE: _around("hue", hue, 0, -0.5, 0.5),
        }
        self._ranges = [
            (kind, limits) for kind, limits in ranges.items() if limits != ((0, 0) if kind == HUE else (1, 1))
        ]

    def plan(self, recipe: Recipe, draws: Draws) -> None:
        remaining = list(self._ranges)
        while remaining:
            kind, limits = remaining.pop(draws.below(len(remaining)))
            recipe.add(Adjustment(kind, draws.uniform(*limits)))


class Normalize(Op):
    """To float32 CHW: (pixel / 255 - mean) / std. `mean` and `std` are in RGB order, even with `bgr`."""

    def __init__(
        self, mean: Range = (0.485, 0.456, 0.406), std: Range = (0.229, 0.224, 0.225), bgr: bool = False
    ) -> None:
        means, stds = _channels("mean", mean), _channels("std", std)
        if min(stds) <= 0:
            raise ValueError(f"std must be positive, not {std!r}")
        if max(means) > 1:
            raise ValueError(f"mean and std are on a scale of 0 to 1: divide {mean!r} and {std!r} by 255")
        bias = tuple(-mean / std for mean, std in zip(means, stds, strict=True))
        self.levels = Levels(tuple(1 / (255 * std) for std in stds), bias, bool(bgr))

    def plan(self, recipe: Recipe, draws: Draws) -> None:
        """Load applies `levels` as it writes the result."""


def _numbers(value: Any, count: int) -> tuple[Any, ...] | None:
    """`value` as that many finite numbers, if that is what it is."""
    items = tuple(value) if hasattr(value, "__iter__") else ()
    finite = all(isinstance(item, Real) and math.isfinite(item) for item in items)
    return items if len(items) == count and finite else None


def _size(size: Any) -> tuple[int, int]:
    sides = _numbers((size, size) if isinstance(size, Real) else size, 2)
    if sides is None:
        raise TypeError(f"size must be a number of pixels or (height, width), not {size!r}")
    return whole_number("size", sides[0], 1), whole_number("size", sides[1], 1)


def _filter(name: str) -> int:
    one_of("filter", name, FILTERS)
    return FILTERS.index(name)


def _interval(name: str, value: Any, low: float, high: float) -> tuple[float, float]:
    ends = _numbers(value, 2)
    if ends is None or not low <= ends[0] <= ends[1] <= high:
        raise ValueError(f"{name} must be (least, most) within [{low:g}, {high:g}], not {value!r}")
    return float(ends[0]), float(ends[1])


def _around(name: str, value: Any, centre: float, low: float, high: float) -> tuple[float, float]:
    if not isinstance(value, Real):
        return _interval(name, value, low, high)
    if not 0 <= float(value) <= high - centre:
        raise ValueError(f"{name} must be from 0 to {high - centre:g}, or (least, most), not {value!r}")
    return max(centre - float(value), low), centre + float(value)


def _channels(name: str, value: Any) -> tuple[float, ...]:
    channels = _numbers((value,) * 3 if isinstance(value, Real) else value, 3)
    if channels is None:
        raise TypeError(f"{name} must be one number or three, not {value!r}")
    return tuple(map(float, channels))
