"""The ops that `Load` takes. They see an image's size, never its pixels."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import NamedTuple, NoReturn

from headrace.core.context import current
from headrace.core.described import Described
from headrace.core.errors import whole_number
from headrace.core.keys import Draws, derive
from headrace.vision.ops import arguments
from headrace.vision.ops.arguments import Range, Size
from headrace.vision.render.recipe import Recipe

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
    # How many further images it takes, and the ops that it holds.
    partners = 0
    inner: Sequence[Op] = ()
    # Whether it must stand at Load's end, and whether it works only on 8-bit RGB.
    is_final = needs_rgb = False

    @abstractmethod
    def plan(self, recipe: Recipe, draws: Draws) -> None:
        """Decide what happens to this image."""

    def __call__(self, *_: object) -> NoReturn:
        name = type(self).__name__
        raise TypeError(f"{name} works inside Load: write .map(vision.Load({name}(...)))")


class PerBatch(Described):
    """For `Resize`: one of these sizes, drawn once for each batch. A number stands for a square."""

    def __init__(self, sizes: Iterable[Size]) -> None:
        self._sizes = [arguments.size(size) for size in sizes]
        if not self._sizes:
            raise ValueError("PerBatch needs at least one size")

    def draw(self) -> tuple[int, int]:
        context = current()
        first = context.position if context.batch_position is None else context.batch_position
        key = derive(context.seed, context.epoch, first, context.stage_number)
        return self._sizes[Draws(key).below(len(self._sizes))]


class Resize(Op):
    """To a short side of `size`, or to exactly (height, width). Downscaling is antialiased.

    With a short side, the long one is `max_size` at most.
    """

    def __init__(self, size: Size | PerBatch, filter: str = "bilinear", max_size: int | None = None) -> None:
        self._size = size if isinstance(size, PerBatch) else arguments.size(size)
        self._keeps_aspect, self.is_random = isinstance(size, Real), isinstance(size, PerBatch)
        self._filter = arguments.filter_number(filter)
        if max_size is not None and not isinstance(size, Real):
            raise ValueError("max_size limits the long side where size is the short one, and so a number")
        self._longest = None if max_size is None else whole_number("max_size", max_size, 1)
        if isinstance(self._size, tuple) and not self._longest:
            self.native = NativeOp(
                RESIZE_SHORT_SIDE if self._keeps_aspect else RESIZE, self._size, self._filter
            )

    def plan(self, recipe: Recipe, draws: Draws) -> None:
        rows, columns = self._size.draw() if isinstance(self._size, PerBatch) else self._size
        if self._keeps_aspect:
            height, width = recipe.view.size
            rows, columns = rows * height // min(height, width), rows * width // min(height, width)
        if self._longest and (longer := max(rows, columns)) > self._longest:
            rows, columns = (max(side * self._longest // longer, 1) for side in (rows, columns))
        recipe.resize(rows, columns, self._filter)


class _Crop(Op):
    def __init__(self, size: Size, pad: bool = False, fill: Range = 0) -> None:
        self._size, self._pads, self._fill = arguments.size(size), pad, arguments.colour(fill)
        self.native = None if pad else NativeOp(RANDOM_CROP if self.is_random else CENTER_CROP, self._size)

    def _spare(self, recipe: Recipe) -> tuple[int, int]:
        """An image that is too small is padded on both sides, so that a crop may put it anywhere."""
        (height, width), (wanted_height, wanted_width) = recipe.view.size, self._size
        rows, columns = max(wanted_height - height, 0), max(wanted_width - width, 0)
        if (rows or columns) and not self._pads:
            raise ValueError(
                f"{type(self).__name__} cannot take {wanted_height}x{wanted_width} (height x width) from an "
                f"image of {height}x{width}. Put Resize({max(self._size)}) or larger before it, "
                "or pass pad=True."
            )
        recipe.pad(rows, columns, rows, columns, self._fill)
        return abs(height - wanted_height), abs(width - wanted_width)


class CenterCrop(_Crop):
    """The middle `size` x `size` pixels, or (height, width). With `pad`, a smaller image gets a border."""

    def plan(self, recipe: Recipe, draws: Draws) -> None:
        spare = zip(recipe.view.size, self._size, self._spare(recipe), strict=True)
        top, left = (round(extra / 2) if side >= wanted else -(-extra // 2) for side, wanted, extra in spare)
        recipe.crop(top, left, *self._size)


class RandomCrop(_Crop):
    """`size` x `size` pixels, or (height, width), from anywhere. With `pad`, so lies a smaller image."""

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
            recipe.rotate(degrees)
