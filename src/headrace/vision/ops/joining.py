"""Ops that put several images together. The partners go through the same ops before."""

from __future__ import annotations

import math

from headrace.core.errors import whole_number
from headrace.core.keys import Draws
from headrace.vision.ops import arguments
from headrace.vision.ops.arguments import Range
from headrace.vision.ops.basic import Op
from headrace.vision.render.recipe import Canvas, Recipe, Tile


class Mosaic(Op):
    """YOLO's: four images with a long side of `size` meet at a random point of a canvas twice as large."""

    is_random = True
    partners = 3

    def __init__(self, size: int, fill: Range = 114, filter: str = "bilinear") -> None:
        self._size = whole_number("size", size, 2)
        self._fill, self._filter = arguments.colour(fill), arguments.filter_number(filter)

    def plan(self, recipe: Recipe, draws: Draws) -> None:
        size, tiles = self._size, []
        y, x = (size // 2 + draws.below(size) for _ in range(2))
        recipe.note("meeting at x={}, y={}", x, y)
        for corner in range(4):
            tile = recipe.another() if corner else recipe.detach()
            scale = size / max(tile.view.size)
            height, width = (min(math.ceil(side * scale), size) for side in tile.view.size)
            if scale != 1:
                tile.resize(height, width, self._filter)
            tiles.append(Tile(tile, y - height * (corner < 2), x - width * (corner % 2 == 0)))
        recipe.become(Canvas(tiles, self._fill), (2 * size, 2 * size))


class Blend(Op):
    """Detection's mixup: two images from the top left, weighted by a draw from Beta(alpha, alpha)."""

    is_random = True
    partners = 1

    def __init__(self, alpha: float = 1.5) -> None:
        self._alpha = arguments.number("alpha", alpha, 1e-3, 1e6)

    def plan(self, recipe: Recipe, draws: Draws) -> None:
        recipe.note("its partner weighs {:.2f}", weight := draws.beta(self._alpha))
        own, other = recipe.detach(), recipe.another()
        height, width = map(max, own.view.size, other.view.size)
        overlay = Canvas([Tile(other, 0, 0)], (0, 0, 0)), weight
        recipe.become(Canvas([Tile(own, 0, 0)], (0, 0, 0), overlay), (height, width))
