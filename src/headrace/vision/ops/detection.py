"""The ops that detectors are trained with."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from headrace.core.keys import Draws
from headrace.vision.ops import arguments
from headrace.vision.ops.arguments import Range, Size
from headrace.vision.ops.basic import Op
from headrace.vision.render import matrices
from headrace.vision.render.recipe import Recipe
from headrace.vision.targets.boxes import Corners

_TRIES = 50
_MOST_ELONGATED = 100


class Expand(Op):
    """With probability `p`, put the image anywhere on a canvas up to `most` times as wide and high."""

    is_random = True

    def __init__(self, most: float = 4, p: float = 0.5, fill: Range = 128) -> None:
        self._most = arguments.number("most", most, 1, 100)
        self._p = arguments.probability(p)
        self._fill = arguments.colour(fill)

    def plan(self, recipe: Recipe, draws: Draws) -> None:
        if draws.uniform() < self._p:
            ratio = draws.uniform(1, self._most)
            rows, columns = (int(side * ratio) - side for side in recipe.view.size)
            top, left = draws.below(rows + 1), draws.below(columns + 1)
            recipe.pad(top, left, rows - top, columns - left, self._fill)


class Letterbox(Op):
    """Resize to fit `size` without distortion, and centre on a canvas of that size."""

    def __init__(self, size: Size, fill: Range = 114, filter: str = "bilinear") -> None:
        self._size = arguments.size(size)
        self._fill = arguments.colour(fill)
        self._filter = arguments.filter_number(filter)

    def plan(self, recipe: Recipe, draws: Draws) -> None:
        (height, width), (wanted_height, wanted_width) = recipe.view.size, self._size
        scale = min(wanted_height / height, wanted_width / width)
        height, width = max(round(height * scale), 1), max(round(width * scale), 1)
        recipe.resize(height, width, self._filter)
        rows, columns = wanted_height - height, wanted_width - width
        recipe.pad(rows // 2, columns // 2, rows - rows // 2, columns - columns // 2, self._fill)


class ScaleJitter(Op):
    """Large-scale jitter: resize to fit `size` without distortion, times a factor drawn from `scale`."""

    is_random = True

    def __init__(self, size: Size, scale: Sequence[float] = (0.1, 2.0), filter: str = "bilinear") -> None:
        self._size, self._filter = arguments.size(size), arguments.filter_number(filter)
        self._scale = arguments.interval("scale", scale, 1e-3, 1e3)

    def plan(self, recipe: Recipe, draws: Draws) -> None:
        height, width = recipe.view.size
        factor = min(self._size[0] / height, self._size[1] / width) * draws.uniform(*self._scale)
        recipe.resize(max(int(height * factor), 1), max(int(width * factor), 1), self._filter)


class Affine(Op):
    """YOLO's warp onto an image of `size`: scaled, turned and sheared about the centre, and then moved.

    `translate` is a share of `size`. `degrees` and `shear` are up to that many either way, or within a pair.
    A box is left out if no more than `min_visible` of its area remains, if a side has `min_side` pixels or
    fewer, or if one is a hundred times the other.
    """

    is_random = True

    def __init__(
        self,
        size: Size,
        translate: Range = 0.1,
        scale: Range = (0.5, 1.5),
        degrees: Range = 0,
        shear: Range = 0,
        fill: Range = 114,
        filter: str = "bilinear",
        min_visible: float = 0.1,
        min_side: float = 2,
    ) -> None:
        self._size, self._fill = arguments.size(size), arguments.colour(fill)
        self._translate = arguments.around("translate", translate, 0, -1, 1)
        self._scale = arguments.around("scale", scale, 1, 1e-2, 100)
        self._degrees = arguments.around("degrees", degrees, 0, -360, 360)
        self._shear = arguments.around("shear", shear, 0, -44, 44)
        self._filter = arguments.filter_number(filter)
        self._min_visible = arguments.number("min_visible", min_visible, 0, 1)
        self._min_side = arguments.number("min_side", min_side, 0, math.inf)

    def plan(self, recipe: Recipe, draws: Draws) -> None:
        scale, degrees = draws.uniform(*self._scale), draws.uniform(*self._degrees)
        across, down = (draws.uniform(*self._shear) for _ in range(2))
        y, x = (side * (0.5 + draws.uniform(*self._translate)) for side in self._size)
        recipe.note("scale {:.2f}, {:.1f} degrees, shear {:.1f} and {:.1f}", scale, degrees, across, down)
        recipe.note("centre to x={:.1f}, y={:.1f}", x, y)
        height, width = recipe.view.size
        matrix = scale, 0.0, -scale * width / 2, 0.0, scale, -scale * height / 2
        matrix = matrices.then(matrix, matrices.rotation(-degrees, 0, 0))
        matrix = matrices.then(
            matrix, (1, math.tan(math.radians(across)), x, math.tan(math.radians(down)), 1, y)
        )
        before = recipe.boxes and recipe.boxes.snapshot()
        recipe.project(matrix, self._size, self._filter, self._fill)
        if recipe.boxes and before:
            earlier, now = (
                each[:, 2:] - each[:, :2] for each in (recipe.boxes.since(before), recipe.boxes.corners)
            )
            shorter, longer = np.minimum(*now.T), np.maximum(*now.T)
            is_visible = shorter * longer > self._min_visible * scale**2 * earlier[:, 0] * earlier[:, 1]
            recipe.boxes.keep(is_visible & (shorter > self._min_side) & (longer < _MOST_ELONGATED * shorter))


class IoUCrop(Op):
    """SSD's crop: a window whose IoU with some box reaches one of `thresholds`, drawn at random.

    None stands for the whole image. A box is kept if its centre is inside, and at least one always is.
    """

    is_random = True

    def __init__(
        self,
        thresholds: Sequence[float | None] = (None, 0.1, 0.3, 0.5, 0.7, 0.9, 0),
        scale: Sequence[float] = (0.3, 1.0),
        ratio: Sequence[float] = (0.5, 2.0),
    ) -> None:
        if not isinstance(thresholds, (list, tuple)) or not thresholds:
            raise ValueError(f"thresholds must be a list of numbers or None, not {thresholds!r}")
        self._thresholds = [t if t is None else arguments.number("a threshold", t, 0, 1) for t in thresholds]
        self._scale = arguments.interval("scale", scale, 1e-3, 1)
        self._ratio = arguments.interval("ratio", ratio, 1e-3, 1e3)

    def plan(self, recipe: Recipe, draws: Draws) -> None:
        boxes, untried = recipe.boxes, list(self._thresholds)
        while untried and (threshold := untried.pop(draws.below(len(untried)))) is not None:
            windows = self._windows(*recipe.view.size, draws)
            choice = 0
            if boxes and len(boxes.corners):
                centred = _centres_inside(windows, boxes.corners)
                good = centred.any(axis=1) & (_iou(windows, boxes.corners).max(axis=1) >= threshold)
                if not good[choice := int(good.argmax())]:
                    continue
                boxes.keep(centred[choice])
            left, top, right, bottom = map(int, windows[choice])
            recipe.crop(top, left, bottom - top, right - left)
            return

    def _windows(self, height: int, width: int, draws: Draws) -> Corners:
        chance = draws.many(4 * _TRIES).reshape(4, _TRIES)
        scale = self._scale[0] + chance[0] * (self._scale[1] - self._scale[0])
        # Within these limits the window fits the image.
        least, most = np.maximum(self._ratio[0], scale**2), np.minimum(self._ratio[1], scale**-2)
        stretch = np.sqrt(least + chance[1] * (most - least))
        whole = np.array([[width], [height]])
        sides = np.clip(np.rint(whole * [scale * stretch, scale / stretch]), 1, whole)
        corner = np.floor(chance[2:] * (whole - sides + 1))
        return np.concatenate([corner, corner + sides]).T


def _centres_inside(windows: Corners, boxes: Corners) -> NDArray[np.bool_]:
    x, y = (boxes[:, :2] + boxes[:, 2:]).T / 2
    left, top, right, bottom = windows.T[..., None]
    inside: NDArray[np.bool_] = (left < x) & (x < right) & (top < y) & (y < bottom)
    return inside


def _iou(windows: Corners, boxes: Corners) -> NDArray[np.float64]:
    (left, top, right, bottom), (x1, y1, x2, y2) = windows.T[..., None], boxes.T
    shared = np.maximum(np.minimum(right, x2) - np.maximum(left, x1), 0)
    shared *= np.maximum(np.minimum(bottom, y2) - np.maximum(top, y1), 0)
    iou: NDArray[np.float64] = shared / ((right - left) * (bottom - top) + (x2 - x1) * (y2 - y1) - shared)
    return iou
