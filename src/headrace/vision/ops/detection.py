"""The ops that detectors are trained with."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from headrace.core.keys import Draws
from headrace.vision.ops import arguments
from headrace.vision.ops.arguments import Range, Size
from headrace.vision.ops.basic import Op
from headrace.vision.render.recipe import Recipe
from headrace.vision.targets.boxes import Corners

_TRIES = 50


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
