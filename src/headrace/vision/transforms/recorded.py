"""An image that notes in a recipe what a transform's own code does to it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from headrace.vision.pictures import Pictures
from headrace.vision.render.drawing import render
from headrace.vision.render.kernels.types import BICUBIC, FILTERS, Levels
from headrace.vision.render.program import Program
from headrace.vision.render.recipe import Recipe

# With the nearest pixel, a tie that rounds the other way is a large difference. Pillow is quick at it too.
_FILTERS = {Image.Resampling[name.upper()]: number for number, name in enumerate(FILTERS) if number}
_FLIPS = Image.Transpose.FLIP_LEFT_RIGHT, Image.Transpose.FLIP_TOP_BOTTOM
# Some versions of Pillow have a rule of their own for an image that is more slender.
_MOST_SLENDER = 100


class Recorded(Image.Image):
    """Whatever it cannot note, Pillow does on the pixels so far. It is an ordinary image from then on."""

    def __init__(self, recipe: Recipe, pictures: Pictures, info: dict[Any, Any]) -> None:
        super().__init__()
        self._mode, self._size, self.info = "RGB", recipe.view.size[::-1], dict(info)
        self._recipe, self._pictures = recipe, pictures

    @classmethod
    def of(cls, image: Image.Image, pictures: Pictures) -> Recorded:
        if isinstance(image, Recorded):
            return image
        return cls(Recipe(pictures.of_pixels(np.asarray(image), "the image")), pictures, image.info)

    def then(self, change: Callable[..., None], *arguments: Any) -> Recorded:
        """A new image, whose recipe is changed by that function."""
        change(recipe := self._recipe.twin(), *arguments)
        return Recorded(recipe, self._pictures, self.info)

    def pixels(self, levels: Levels | None = None, room: Callable[..., Any] = np.empty) -> NDArray[Any]:
        """uint8 HWC, or with `levels` float32 CHW."""
        size = self._recipe.view.size
        result: NDArray[Any] = room((3, *size), np.float32) if levels else room((*size, 3), np.uint8)

        def program() -> Program:
            made = Program()
            render(self._recipe, made, made.result(result, size), levels)
            return made

        self._pictures.draw(program, [result])
        return result

    def load(self) -> Any:
        """Pillow calls this before any use of the pixels."""
        self.im = Image.fromarray(self.pixels()).im
        del self._recipe, self._pictures
        self.__class__ = Image.Image  # type: ignore[assignment]
        return self.load()

    def copy(self) -> Image.Image:
        return Recorded(self._recipe, self._pictures, self.info)

    def crop(self, box: Any = None) -> Image.Image:
        left, top, right, bottom = box or (0, 0, 0, 0)
        if _are_whole(box) and 0 <= left < right <= self.width and 0 <= top < bottom <= self.height:
            return self.then(Recipe.crop, *map(int, (top, left, bottom - top, right - left)))
        return super().crop(box)

    def resize(self, size: Any, resample: Any = None, *more: Any, **options: Any) -> Image.Image:
        is_usual = _are_whole(size) and min(size) > 0 and self.height <= _MOST_SLENDER * self.width
        if is_usual and resample in _FILTERS and not (more or options):
            return self.then(_resize, int(size[1]), int(size[0]), _FILTERS[resample])
        return super().resize(size, resample, *more, **options)

    def transpose(self, method: Any) -> Image.Image:
        return self.then(Recipe.flip, method == _FLIPS[1]) if method in _FLIPS else super().transpose(method)

    def transform(  # type: ignore[override]
        self, size: Any, method: Any, data: Any = None, resample: Any = 0, **options: Any
    ) -> Image.Image:
        fill = options.get("fillcolor") or (0, 0, 0)
        is_plain = tuple(size) == self.size and options.keys() <= {"fillcolor"} and _is_colour(fill)
        if is_plain and method == Image.Transform.AFFINE and _FILTERS.get(resample, BICUBIC + 1) <= BICUBIC:
            return self.then(Recipe.warp, tuple(map(float, data[:6])), _FILTERS[resample], fill)
        return super().transform(size, method, data, resample, **options)


def _resize(recipe: Recipe, height: int, width: int, filter: int) -> None:
    """Two resizes stay two, since one would be sharper."""
    if (height, width) != recipe.view.size:
        if not (recipe.view.y.untouched and recipe.view.x.untouched):
            recipe.draw_view()
        rows, columns = recipe.view.size
        if rows - height > max(2 * (columns - width), 0) and _pillow_may_go_down_first():
            recipe.resize(height, columns, filter)
            recipe.draw_view()
        recipe.resize(height, width, filter)


@functools.cache
def _pillow_may_go_down_first() -> bool:
    """Pillow 13 does, where many more rows go than columns. Overshoots are clipped between the passes."""
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (16, 8, 3), np.uint8))
    return noise.resize((7, 8)) == noise.resize((8, 8)).resize((7, 8))


def _are_whole(numbers: Any) -> bool:
    return bool(numbers) and all(type(number) is int or isinstance(number, Integral) for number in numbers)


def _is_colour(fill: Any) -> bool:
    return type(fill) is tuple and len(fill) == 3 and _are_whole(fill) and 0 <= min(fill) <= max(fill) < 256
