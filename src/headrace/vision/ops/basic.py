"""The ops that `Load` takes. They see an image's size, never its pixels."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from numbers import Real
from typing import NamedTuple, NoReturn

from headrace.core.described import Described
from headrace.core.keys import Draws
from headrace.vision.ops import arguments
from headrace.vision.ops.arguments import Range, Size
from headrace.vision.render.kernels.types import BRIGHTNESS, CONTRAST, HUE, SATURATION, Levels
from headrace.vision.render.recipe import Recipe
from headrace.vision.render.steps import Adjustment, Rotation

RESIZE, RESIZE_SHORT_SIDE, CENTER_CROP, RANDOM_CROP, RANDOM_RESIZED_CROP, FLIP, FLIP_VERTICAL = range(7)


class NativeOp(NamedTuple):
    """An op as `native/plan.c` takes it."""

    kind: int
    size: tuple[int, int] = (1, 1)
    filter: int = 0
    chance: float = 0.0
    scale: tuple[float, float] = (1.0, 1.0)
    ratio: tuple[float, float] = (1.0, 1.0)


class Op(Described, ABC):
    # Only for an op that native code plans exactly as `plan` does.
    native: NativeOp | None = None

    @abstractmethod
    def plan(self, recipe: Recipe, draws: Draws) -> None:
        """Decide what happens to this image."""

    def __call__(self, *_: object) -> NoReturn:
        name = type(self).__name__
        raise TypeError(f"{name} works inside Load: write .map(vision.Load({name}(...)))")


class Resize(Op):
    """To a short side of `size`, or to exactly (height, width). Downscaling is antialiased."""

    def __init__(self, size: Size, filter: str = "bilinear") -> None:
        self._size = arguments.size(size)
        self._keeps_aspect = isinstance(size, Real)
        self._filter = arguments.filter_number(filter)
        self.native = NativeOp(RESIZE_SHORT_SIDE if self._keeps_aspect else RESIZE, self._size, self._filter)

    def plan(self, recipe: Recipe, draws: Draws) -> None:
        size = self._size
        if self._keeps_aspect:
            height, width = recipe.view.size
            size = size[0] * height // min(height, width), size[0] * width // min(height, width)
        recipe.resize(*size, self._filter)


class _Crop(Op):
    def __init__(self, size: Size) -> None:
        self._size = arguments.size(size)
        self.native = NativeOp(RANDOM_CROP if self.is_random else CENTER_CROP, self._size)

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
        recipe.crop(round(rows / 2), round(columns / 2), *self._size)


class RandomCrop(_Crop):
    """`size` x `size` pixels, or (height, width), from anywhere."""

    is_random = True

    def plan(self, recipe: Recipe, draws: Draws) -> None:
        rows, columns = self._spare(recipe)
        recipe.crop(draws.below(rows + 1), draws.below(columns + 1), *self._size)


class RandomResizedCrop(Op):
    """A window with a share of the area in `scale` and a width over height in `ratio`, resized to `size`."""

    is_random = True

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        filter: str = "bilinear",
    ) -> None:
        self._size = arguments.size(size)
        self._scale = arguments.interval("scale", scale, 0, math.inf)
        self._ratio = arguments.interval("ratio", ratio, 1e-6, math.inf)
        self._log_ratio = math.log(self._ratio[0]), math.log(self._ratio[1])
        self._filter = arguments.filter_number(filter)
        self.native = NativeOp(RANDOM_RESIZED_CROP, self._size, self._filter, 0, self._scale, self._ratio)

    def plan(self, recipe: Recipe, draws: Draws) -> None:
        recipe.crop(*self._window(*recipe.view.size, draws))
        recipe.resize(*self._size, self._filter)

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
        self._p = arguments.probability(p)
        self._vertical = vertical
        self.is_random = 0 < p < 1
        self.native = NativeOp(FLIP_VERTICAL if vertical else FLIP, chance=self._p)

    def plan(self, recipe: Recipe, draws: Draws) -> None:
        if draws.uniform() < self._p:
            recipe.flip(self._vertical)


class Rotate(Op):
    """Turn by up to `degrees` either way, or counter-clockwise within (least, most). Corners are black."""

    def __init__(self, degrees: Range) -> None:
        self._degrees = arguments.around("degrees", degrees, 0, -360, 360)
        self.is_random = self._degrees[0] != self._degrees[1]

    def plan(self, recipe: Recipe, draws: Draws) -> None:
        if degrees := draws.uniform(*self._degrees):
            recipe.rotate(Rotation(degrees))


class ColorJitter(Op):
    """Random brightness, contrast, saturation and hue, in random order, with torchvision's arguments."""

    def __init__(
        self, brightness: Range = 0, contrast: Range = 0, saturation: Range = 0, hue: Range = 0
    ) -> None:
        ranges = {
            BRIGHTNESS: arguments.around("brightness", brightness, 1, 0, 1000),
            CONTRAST: arguments.around("contrast", contrast, 1, 0, 1000),
            SATURATION: arguments.around("saturation", saturation, 1, 0, 1000),
            HUE: arguments.around("hue", hue, 0, -0.5, 0.5),
        }
        self._ranges = [
            (kind, limits) for kind, limits in ranges.items() if limits != ((0, 0) if kind == HUE else (1, 1))
        ]
        self.is_random = len(self._ranges) > 1 or any(low != high for _, (low, high) in self._ranges)

    def plan(self, recipe: Recipe, draws: Draws) -> None:
        remaining = list(self._ranges)
        while remaining:
            kind, limits = remaining.pop(draws.below(len(remaining)))
            recipe.add(Adjustment(kind, draws.uniform(*limits)))

    @staticmethod
    def ssd() -> ColorJitter:
        """SSD's distortion: each change is made to half of the images, after they are resampled."""
        return _SsdJitter(0.125, 0.5, 0.5, 18 / 255)


class _SsdJitter(ColorJitter):
    def plan(self, recipe: Recipe, draws: Draws) -> None:
        remaining = [entry for entry in self._ranges if draws.uniform() < 0.5]
        while remaining:
            kind, limits = remaining.pop(draws.below(len(remaining)))
            recipe.add_late(Adjustment(kind, draws.uniform(*limits)))


class Normalize(Op):
    """To float32 CHW: (pixel / 255 - mean) / std. `mean` and `std` are in RGB order, even with `bgr`."""

    def __init__(
        self, mean: Range = (0.485, 0.456, 0.406), std: Range = (0.229, 0.224, 0.225), bgr: bool = False
    ) -> None:
        means, stds = arguments.channels("mean", mean), arguments.channels("std", std)
        if min(stds) <= 0:
            raise ValueError(f"std must be positive, not {std!r}")
        if max(means) > 1:
            raise ValueError(f"mean and std are on a scale of 0 to 1: divide {mean!r} and {std!r} by 255")
        bias = tuple(-mean / std for mean, std in zip(means, stds, strict=True))
        self.levels = Levels(tuple(1 / (255 * std) for std in stds), bias, bool(bgr))

    def plan(self, recipe: Recipe, draws: Draws) -> None:
        """Load applies `levels` as it writes the result."""
