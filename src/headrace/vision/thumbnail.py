"""One small picture with a sample's masks, boxes, key points and names on it."""

from __future__ import annotations

import colorsys
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from headrace.core.errors import printable
from headrace.vision.render.kernels.types import Levels
from headrace.vision.sheet_pixels import bands_last, visible

_TAG = 13
_MOST_NAMED_BOXES = 12
_TINT = 0.45
_IGNORED = (255, 65535)
# The share of a picture from which a class in its mask is named.
_NAMED_SHARE = 0.002
# For key points: without a mirror partner, the first of a pair, and the second.
_MIDDLE, _FIRST, _SECOND = (255, 255, 255), (0, 230, 255), (255, 150, 0)

# Left, top, right and bottom.
Tag = tuple[int, int, int, int]


class Legend(NamedTuple):
    """What a pipeline knows of its samples."""

    classes: Sequence[str] = ()
    levels: Levels | None = None
    # Pairs of key points that a line joins.
    skeleton: Sequence[tuple[int, int]] = ()
    # Where the classes are those of boxes, they do not name a mask's ids, which start with the background.
    names_ids: bool = True


def thumbnail(image: NDArray[Any], sample: Mapping[str, Any], size: int, legend: Legend) -> Image.Image:
    """The sample's fields are arrays without padding."""
    picture = Image.fromarray(visible(bands_last(image, legend.levels), legend.levels))
    own, scale = (picture.height, picture.width), size / max(picture.size)
    picture = picture.resize((max(round(picture.width * scale), 1), max(round(picture.height * scale), 1)))
    picture, regions = _with_masks(picture, own, sample)
    boxes = np.reshape(sample.get("boxes", []), (-1, 4)) * scale
    pen = ImageDraw.Draw(picture)
    labelled = list(zip(boxes.tolist(), sample.get("labels", itertools.repeat(0)), strict=False))
    for box, label in labelled:
        corners = [*map(min, box[:2], box[2:]), *map(max, box[:2], box[2:])]
        pen.rectangle(
            corners, outline=_colour_of(label), width=1 if {"masks", "keypoints"} & {*sample} else 2
        )
    if "boxes" not in sample:
        _draw_names(pen, regions, legend.classes if legend.names_ids else (), picture.size)
    elif "labels" in sample:
        _draw_names(pen, labelled, legend.classes, picture.size)
    for points in sample.get("keypoints", ()):
        _draw_points(pen, points, scale, sample.get("flip_order", range(len(points))), legend.skeleton)
    return picture


def name_of(label: Any, classes: Sequence[str]) -> str:
    is_known = isinstance(label, (int, np.integer)) and 0 <= label < len(classes)
    name = printable(classes[label] if is_known else label)[:60]
    # The font has little beyond ASCII, and would draw every other name as the same row of boxes.
    return name if name.isascii() or not is_known else f"{label} {name}"


@functools.cache
def font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(12)


def _colour_of(label: Any, saturation: float = 0.55) -> tuple[int, ...]:
    """By default light enough for black text."""
    hue = label * 0.618 % 1 if isinstance(label, (int, np.integer)) else 0
    return tuple(round(255 * level) for level in colorsys.hsv_to_rgb(hue, saturation, 1))


def _with_masks(
    picture: Image.Image, own: tuple[int, int], sample: Mapping[str, Any]
) -> tuple[Image.Image, list[tuple[list[float], int]]]:
    """With a place for the name of each class in `mask`. `own` is the image's size before it was fitted."""
    pixels, regions = np.array(picture), []
    if "mask" in sample:
        ids = _fitted(sample["mask"], own, picture, "mask")
        for number in map(int, np.unique(ids[ids != 0])):
            region = ids == number
            if number in _IGNORED or number < 0:
                pixels[region] = np.where(np.indices(ids.shape).sum(axis=0) % 6 < 2, 235, 90)[region, None]
                continue
            _tint(pixels, region, _colour_of(number - ("boxes" in sample), 0.9), _TINT)
            if region.mean() >= _NAMED_SHARE:
                places = np.argwhere(region)
                y, x = places[np.abs(places - places.mean(axis=0)).sum(axis=1).argmin()].tolist()
                regions.append(([x, y, x, y], number))
    for mask, label in zip(sample.get("masks", ()), sample.get("labels", itertools.count()), strict=False):
        region = _fitted(mask, own, picture, "masks") != 0
        _tint(pixels, region, _colour_of(label, 0.9), 0 if "mask" in sample else _TINT)
    return Image.fromarray(pixels), regions


def _fitted(mask: NDArray[Any], own: tuple[int, int], picture: Image.Image, field: str) -> NDArray[Any]:
    if mask.shape not in (own, (1, *own), (*own, 1)):
        raise ValueError(f"{field!r} has the shape {mask.shape}, but its image's height and width are {own}")
    sides = zip(own, (picture.height, picture.width), strict=True)
    ids = mask.reshape(own)[np.ix_(*((2 * np.arange(to) + 1) * of // (2 * to) for of, to in sides))]
    return np.rint(np.nan_to_num(ids)) if ids.dtype.kind == "f" else ids


def _tint(pixels: NDArray[np.uint8], region: NDArray[np.bool_], colour: Sequence[int], share: float) -> None:
    """Its rim gets the full colour, which parts neighbours of one class."""
    wide = np.pad(region, 1, "edge")
    inner = region & wide[:-2, 1:-1] & wide[2:, 1:-1] & wide[1:-1, :-2] & wide[1:-1, 2:]
    pixels[inner] = pixels[inner] * (1 - share) + np.multiply(colour, share)
    pixels[region & ~inner] = colour


def _draw_points(
    pen: ImageDraw.ImageDraw,
    points: NDArray[Any],
    scale: float,
    partners: Sequence[int],
    skeleton: Sequence[tuple[int, int]],
) -> None:
    """The two sides differ in colour, so that a flip without a swap shows. Hidden points are rings."""
    places = [(x * scale, y * scale) for x, y in points[:, :2].tolist()]
    states = points[:, 2] if points.shape[1] > 2 else np.full(len(points), 2)
    for a, b in skeleton:
        if max(a, b) < len(points) and states[a] and states[b]:
            pen.line([places[a], places[b]], (255, 255, 160))
    for number in np.flatnonzero(states).tolist():
        (x, y), partner = places[number], partners[number]
        colour = _MIDDLE if partner == number else _FIRST if number < partner else _SECOND
        fill, rim = (colour, "black") if states[number] > 1 else ("black", colour)
        pen.ellipse((x - 2.5, y - 2.5, x + 2.5, y + 2.5), fill, rim)


def _draw_names(
    pen: ImageDraw.ImageDraw,
    labelled: Sequence[tuple[Sequence[float], Any]],
    classes: Sequence[str],
    size: tuple[int, int],
) -> None:
    taken: list[Tag] = []
    named = set()
    for box, label in labelled:
        # In a crowd each class is named once, and its colour tells the rest.
        is_wanted = (name := name_of(label, classes)) not in named or len(labelled) <= _MOST_NAMED_BOXES
        if is_wanted and (tag := _free_tag(box, name, size, taken)):
            pen.rectangle(tag, _colour_of(label))
            pen.text((tag[0] + 2, tag[1] - 1), name, "black", font())
            taken.append(tag)
            named.add(name)


def _free_tag(box: Sequence[float], name: str, size: tuple[int, int], taken: Sequence[Tag]) -> Tag | None:
    """A place above, in or below the box that lies in the picture and covers no other name."""
    width = math.ceil(font().getlength(name)) + 3
    x = max(min(round(box[0]), size[0] - 1 - width), 0)
    for top in (box[1] - _TAG + 1, box[1], box[3]):
        y = max(min(round(top), size[1] - 1 - _TAG), 0)
        if all(
            x > right or x + width < left or y > low or y + _TAG < high for left, high, right, low in taken
        ):
            return x, y, x + width, y + _TAG
    return None
