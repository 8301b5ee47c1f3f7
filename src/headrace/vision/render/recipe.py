"""What the ops decided for one image."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from headrace.vision.render import matrices
from headrace.vision.render.geometry import View
from headrace.vision.render.kernels.types import ADJUST, ADJUSTMENTS, BILINEAR, WARP, Matrix
from headrace.vision.render.program import Picture
from headrace.vision.render.steps import Rotation, Step
from headrace.vision.targets.annotations import Annotations

Colour = tuple[int, ...]


class Tile(NamedTuple):
    recipe: Recipe
    top: int
    left: int


@dataclass
class Canvas:
    """Images side by side, and perhaps another such canvas mixed over them with a weight."""

    tiles: Sequence[Tile]
    fill: Colour
    overlay: tuple[Canvas, float] | None = None


class Recipe:
    """Views, with the steps that need real pixels between them. Most images have one view and no step."""

    # Gives the recipe of a partner, which has been through the same ops so far.
    another: Callable[[], Recipe]
    # What has been decided, in words, while a loader traces a batch.
    log: list[str] | None = None

    def __init__(self, picture: Picture, boxes: Annotations | None = None) -> None:
        self.source: Picture | Canvas = picture
        self.view = View.of(picture.height, picture.width, picture.orientation)
        self.boxes = boxes
        self.earlier: list[tuple[View, list[Rotation | Step]]] = []
        # That of the latest resize.
        self.filter = BILINEAR

    @property
    def first_view(self) -> View:
        return self.earlier[0][0] if self.earlier else self.view

    def note(self, text: str, *values: object) -> None:
        if self.log is not None:
            self.log.append(text.format(*values))

    # Geometry, which the annotations follow

    def crop(self, top: int, left: int, height: int, width: int) -> None:
        self.note("{}x{} at x={}, y={}", width, height, left, top)
        self.view.crop(top, left, height, width)
        self._follow(matrices.shift(-left, -top), clips=True)

    def resize(self, height: int, width: int, filter: int) -> None:
        self.note("to {}x{}", width, height)
        self._follow((width / self.view.x.size, 0, 0, 0, height / self.view.y.size, 0))
        self.view.resize(height, width, filter)
        self.filter = filter

    def flip(self, vertical: bool) -> None:
        self.note("flipped")
        self.view.flip(vertical)
        if self.boxes:
            self.boxes.flip(vertical, self.view.size[not vertical])

    def pad(self, top: int, left: int, bottom: int, right: int, colour: Colour) -> None:
        if top or left or bottom or right:
            self.note("padded by {} left, {} top, {} right, {} bottom", left, top, right, bottom)
            self.view.pad(top, left, bottom, right, colour)
            self._follow(matrices.shift(left, top))

    def rotate(self, degrees: float) -> None:
        self.note("{:.1f} degrees", degrees)
        self.add(Rotation(degrees))
        self._follow(matrices.rotation(-degrees, *self.view.size), clips=True)

    def warp(self, to_source: Matrix, filter: int, fill: Colour) -> None:
        """Of the pixels as they are, without antialiasing."""
        self.add(Step(WARP, (*to_source, filter, *fill)))
        self._follow(matrices.inverse(to_source), clips=True)

    def project(self, matrix: Matrix, size: tuple[int, int], filter: int, fill: Colour) -> None:
        """Move each point as the matrix says, onto an image of that size. Shrinking is antialiased."""
        view, back = self.view, matrices.inverse(matrix)
        a, b, c, d, e, f = back
        xs, ys = (
            [p * x + q * y + r for x in (0, size[1]) for y in (0, size[0])]
            for p, q, r in (back[:3], back[3:])
        )
        if b == d == 0 and a > 0 < e:
            before = [max(math.ceil(-low), 0) for low in (f, c)]
            after = [
                max(math.ceil(high - side), 0) for high, side in zip((ys[3], xs[3]), view.size, strict=True)
            ]
            if any(before + after):
                view.pad(before[0], before[1], after[0], after[1], fill)
            view.y.window(f + before[0], e * size[0], size[0])
            view.x.window(c + before[1], a * size[1], size[1])
            view.filter = filter
        else:  # only what the warp will read is drawn, and no finer than it needs
            (top, height), (left, width) = _covered(ys, view.y.size), _covered(xs, view.x.size)
            scale = min(math.sqrt(abs(matrices.determinant(matrix))), 1)
            view.crop(top, left, height, width)
            view.resize(math.ceil(height * scale), math.ceil(width * scale), filter)
            across, down = view.x.size / width, view.y.size / height
            to_source = matrices.then(back, (across, 0, -left * across, 0, down, -top * down))
            self.add(Step(WARP, (*to_source, filter, *fill), size))
        self._follow(matrix, clips=True)

    def detach(self) -> Recipe:
        """All that this has been so far, to become a tile of what it is from now on."""
        tile, self.earlier = copy.copy(self), []
        return tile

    def twin(self) -> Recipe:
        """Of the same source, with views of its own."""
        twin = Recipe.__new__(Recipe)
        twin.__dict__ = self.__dict__.copy()
        twin.view, twin.earlier = (
            self.view.copy(),
            [(view.copy(), list(steps)) for view, steps in self.earlier],
        )
        return twin

    def become(self, canvas: Canvas, size: tuple[int, int]) -> None:
        overlay, weight = canvas.overlay or (None, 0.0)
        self.source, self.view = canvas, View.of(*size)
        parts = []
        for tiles, share in ((canvas.tiles, 1 - weight), (overlay.tiles if overlay else (), weight)):
            for tile, top, left in tiles:
                tile._follow(matrices.shift(left, top))
                parts.append((tile.boxes, share))
        self.boxes = Annotations.joined(parts)
        if self.boxes:
            self.boxes.clip(*size)

    def _follow(self, matrix: Matrix, clips: bool = False) -> None:
        if self.boxes:
            self.boxes.move(matrix)
            if clips:
                self.boxes.clip(*self.view.size)

    # Pixels

    def adjust(self, kind: int, amount: float = 0, is_late: bool = False) -> None:
        """A late one is left until the view has been resampled, when there are fewest pixels."""
        self.note("{} {:.3g}", ADJUSTMENTS[kind], amount)
        if is_late and not self.view.borders:  # or it has to reach them too
            self.view.adjustments += (Step(ADJUST, (kind, amount)),)
        else:
            self.add(Step(ADJUST, (kind, amount)))

    def add(self, step: Rotation | Step) -> None:
        if not (self.earlier and self.view == View.of(*self._drawn_size)):
            self.draw_view()
        self.earlier[-1][1].append(step)
        self._drawn_size: tuple[int, int] = step.size or self.view.size
        self.view = View.of(*self._drawn_size)

    def draw_view(self) -> None:
        """What follows works on its pixels."""
        self.earlier.append((self.view, []))
        self._drawn_size = self.view.size
        self.view = View.of(*self._drawn_size)

    def shrink_intermediates(self, only_canvases: bool) -> None:
        """Do each step on no more pixels than the resize after it can use."""
        later = self.view
        for view, steps in reversed(self.earlier):
            is_allowed = view.borders or isinstance(self.source, Canvas) or not only_canvases
            if (
                (factor := later.spare_scale()) >= 2
                and is_allowed
                and all(step.is_scale_free for step in steps)
            ):
                height, width = (math.ceil(side / factor) for side in view.size)
                later.scale_source(height / view.y.size, width / view.x.size)
                view.resize(height, width, view.filter)
            later = view


def _covered(ends: Sequence[float], length: int) -> tuple[int, int]:
    """The start and the count of the pixels that a filter reads for that range."""
    start = min(max(math.floor(min(ends)) - 4, 0), length - 1)
    return start, max(min(math.ceil(max(ends)) + 4, length) - start, 1)
