"""What the ops decided for one image, and how it is then carried out."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.vision import kernels
from headrace.vision.geometry import View
from headrace.vision.kernels.types import NEAREST, Levels, Pixels


@dataclass(frozen=True)
class Rotation:
    degrees: float  # counter-clockwise

    def apply(self, image: Pixels) -> Pixels:
        height, width = image.shape[:2]
        cos, sin = math.cos(math.radians(self.degrees)), math.sin(math.radians(self.degrees))
        x, y = width / 2, height / 2
        rotated = np.empty_like(image)
        kernels.warp(image, (cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y), rotated)
        return rotated


@dataclass(frozen=True)
class Adjustment:
    kind: int
    amount: float

    def apply(self, image: Pixels) -> Pixels:
        kernels.adjust(image, self.kind, self.amount)
        return image


class Recipe:
    """Views, with the steps that need real pixels between them. Most images have one view and no step."""

    def __init__(self, view: View) -> None:
        self.first_view = self.view = view
        self._earlier: list[tuple[View, list[Rotation | Adjustment]]] = []

    def add(self, step: Rotation | Adjustment) -> None:
        """Steps keep the image's size."""
        fresh = View.of(*self._earlier[-1][0].size) if self._earlier else None
        if self.view == fresh:
            self._earlier[-1][1].append(step)
        else:
            self._earlier.append((self.view, [step]))
            self.view = View.of(*self.view.size)

    def scratch_bytes(self, source_pixels: int) -> int:
        """A bound on the intermediate images that exist at once."""
        views = [*(view for view, _ in self._earlier), self.view]
        largest = max(view.y.size * view.x.size for view in views)
        own = 2 * 3 * largest if self._earlier or self.first_view.transposed else 0
        # Pillow makes its own copies of the source and the result, at four bytes a pixel.
        return own + (7 * source_pixels + 14 * largest if kernels.IN_USE == "fallback" else 0)

    def render(self, source: Pixels, reduction: int, out: NDArray[Any], levels: Levels | None) -> None:
        """`source` is only read. It may lack the rows below the first view."""
        for view, steps in self._earlier:
            image = np.empty((*view.size, 3), np.uint8)
            _look(view, source, reduction, image, None)
            source, reduction = image, 1
            del image
            for step in steps:
                source = step.apply(source)
        _look(self.view, source, reduction, out, levels)


def _look(view: View, source: Pixels, reduction: int, out: NDArray[Any], levels: Levels | None) -> None:
    down, across = view.stored_axes
    if view.transposed:
        stored = np.empty((down.size, across.size, 3), np.uint8)
        _look(View(down, across, filter=view.filter), source, reduction, stored, None)
        upright = np.ascontiguousarray(stored.view("V3").transpose(1, 0, 2)).view(np.uint8)
        _look(View.of(*view.size), upright, 1, out, levels)
    elif levels is None and view.only_crops:
        out[...] = source[down.low : down.high, across.low : across.high]
    else:
        filter = NEAREST if down.untouched and across.untouched else view.filter
        kernels.resample(
            source, down.span(filter, reduction), across.span(filter, reduction), filter, out, levels
        )
