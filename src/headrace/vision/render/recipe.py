"""What the ops decided for one image."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.vision.render import kernels
from headrace.vision.render.drawing import Source, draw
from headrace.vision.render.geometry import View
from headrace.vision.render.kernels.types import Levels
from headrace.vision.render.steps import Adjustment, Rotation
from headrace.vision.targets.boxes import Boxes


class Recipe:
    """Views, with the steps that need real pixels between them. Most images have one view and no step."""

    def __init__(self, view: View, boxes: Boxes | None = None) -> None:
        self.first_view = self.view = view
        self.boxes = boxes
        self._earlier: list[tuple[View, list[Rotation | Adjustment]]] = []

    def crop(self, top: int, left: int, height: int, width: int) -> None:
        self.view.crop(top, left, height, width)
        if self.boxes:
            self.boxes.move((1, 0, -left, 0, 1, -top))
            self.boxes.clip(height, width)

    def resize(self, height: int, width: int, filter: int) -> None:
        if self.boxes:
            self.boxes.move((width / self.view.x.size, 0, 0, 0, height / self.view.y.size, 0))
        self.view.resize(height, width, filter)

    def flip(self, vertical: bool) -> None:
        self.view.flip(vertical)
        if self.boxes:
            self.boxes.flip(vertical, self.view.size[not vertical])

    def pad(self, top: int, left: int, bottom: int, right: int, colour: tuple[int, ...]) -> None:
        if top or left or bottom or right:
            self.view.pad(top, left, bottom, right, colour)
            if self.boxes:
                self.boxes.move((1, 0, left, 0, 1, top))

    def rotate(self, rotation: Rotation) -> None:
        self.add(rotation)
        if self.boxes:
            self.boxes.move(Rotation(-rotation.degrees).to_source(*self.view.size))
            self.boxes.clip(*self.view.size)

    def add(self, step: Rotation | Adjustment) -> None:
        """Steps keep the image's size."""
        fresh = View.of(*self._earlier[-1][0].size) if self._earlier else None
        if self.view == fresh:
            self._earlier[-1][1].append(step)
        else:
            self._earlier.append((self.view, [step]))
            self.view = View.of(*self.view.size)

    def add_late(self, adjustment: Adjustment) -> None:
        """Leave it until the view has been resampled, when there are fewest pixels."""
        if self.view.borders:
            self.add(adjustment)  # it has to reach them too
        else:
            self.view.adjustments += (adjustment,)

    def shrink_intermediates(self, only_canvases: bool) -> None:
        """Do each step on no more pixels than the resize after it can use."""
        later = self.view
        for view, _ in reversed(self._earlier):
            if (factor := later.spare_scale()) >= 2 and (view.borders or not only_canvases):
                height, width = (math.ceil(side / factor) for side in view.size)
                later.scale_source(height / view.y.size, width / view.x.size)
                view.resize(height, width, view.filter)
            later = view

    def scratch_bytes(self, source_pixels: int) -> int:
        """A bound on the intermediate images that exist at once."""
        last = self.view
        is_one_resample = not (self._earlier or last.transposed or last.borders or last.adjustments)
        if is_one_resample and kernels.IN_USE != "fallback":
            return 0
        views = [*(view for view, _ in self._earlier), self.view]
        largest = max(view.y.size * view.x.size for view in views)
        own = 2 * 3 * largest if self._earlier or self.first_view.transposed else 0
        own += 2 * 3 * largest * any(view.borders or view.adjustments for view in views)
        # Pillow makes its own copies of the source and the result, at four bytes a pixel.
        return own + (7 * source_pixels + 14 * largest if kernels.IN_USE == "fallback" else 0)

    def render(self, source: Source, out: NDArray[Any], levels: Levels | None) -> None:
        for view, steps in self._earlier:
            image = np.empty((*view.size, 3), np.uint8)
            draw(view, source, image, None)
            del source
            for step in steps:
                image = step.apply(image)
            source = Source(image)
        draw(self.view, source, out, levels)
