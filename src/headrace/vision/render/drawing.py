"""From a view and its source to pixels."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from headrace.vision.render import kernels
from headrace.vision.render.geometry import View
from headrace.vision.render.kernels.types import NEAREST, Levels, Pixels


class Source(NamedTuple):
    """An image made `reduction` times smaller, or the part of that which starts at `origin`."""

    pixels: Pixels
    reduction: int = 1
    origin: tuple[int, int] = (0, 0)


def draw(view: View, source: Source, out: NDArray[Any], levels: Levels | None) -> None:
    if not (view.borders or view.adjustments):
        _resample(view, source, out, levels)
        return
    image = np.empty((*view.size, 3), np.uint8) if levels else out
    if picture := view.picture():
        pixels = image if picture.size == view.size else np.empty((*picture.size, 3), np.uint8)
        _resample(picture, source, pixels, None)
        for adjustment in view.adjustments:
            adjustment.apply(pixels)
        if pixels is not image:
            image[view.within(view.borders)] = pixels
    for border in view.borders:
        rows, columns = view.within([border])
        line = np.tile(np.array(border.colour, np.uint8), (view.x.size, 1))  # whole rows copy far quicker
        image[: rows.start] = image[rows.stop :] = line
        image[rows, : columns.start] = line[: columns.start]
        image[rows, columns.stop :] = line[columns.stop :]
    if levels:
        _resample(View.of(*view.size), Source(image), out, levels)


def _resample(view: View, source: Source, out: NDArray[Any], levels: Levels | None) -> None:
    (down, across), (pixels, _, (top, left)) = view.stored_axes, source
    if view.transposed:
        stored = np.empty((down.size, across.size, 3), np.uint8)
        _resample(View(down, across, filter=view.filter), source, stored, None)
        upright = np.ascontiguousarray(stored.view("V3").transpose(1, 0, 2)).view(np.uint8)
        _resample(View.of(*view.size), Source(upright), out, levels)
    elif levels is None and view.only_crops:
        out[...] = pixels[down.low - top : down.high - top, across.low - left : across.high - left]
    else:
        filter = NEAREST if down.untouched and across.untouched else view.filter
        y, x = down.span(filter, source.reduction, top), across.span(filter, source.reduction, left)
        kernels.resample(pixels, y, x, filter, out, levels)
