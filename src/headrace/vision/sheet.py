"""`show`: a contact sheet of what a pipeline delivers."""

from __future__ import annotations

import colorsys
import functools
import itertools
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from headrace.core.errors import printable, whole_number
from headrace.core.tensors import as_numpy
from headrace.pipeline import Pipeline, node_of
from headrace.plan.nodes import Batch, Node
from headrace.vision.load import Load
from headrace.vision.render.kernels.types import Levels, Pixels

_GAP, _CAPTION, _TAG = 6, 16, 13
_MOST_NAMED_BOXES = 12

# Left, top, right and bottom.
Tag = tuple[int, int, int, int]


def show(
    pipeline: Iterable[Any],
    file: str | os.PathLike[str] | None = None,
    *,
    count: int = 16,
    size: int = 224,
) -> Image.Image:
    """The first `count` samples with their boxes and labels, each fitted into `size` pixels.

    It takes a pipeline, batched or not, or a loader. The sheet is saved to `file` if one is given, and a
    notebook displays it. A pipeline's `Normalize` is undone; other floats are stretched to full contrast.
    """
    count, size = whole_number("count", count, 1), whole_number("size", size, 16)
    classes: Sequence[str] = ()
    levels = None
    if isinstance(pipeline, Pipeline):
        classes, levels = pipeline.classes, _levels_in(node_of(pipeline))
    elif not isinstance(pipeline, Iterable):
        raise TypeError("show takes a pipeline or a loader. For a stream, pass hr.Loader(stream).")
    samples = itertools.islice((sample for item in pipeline for sample in _samples_in(item)), count)
    tiles = [(thumbnail(sample, size, classes, levels), _caption(sample, classes)) for sample in samples]
    if not tiles:
        raise ValueError("there is no sample to show")
    columns = math.ceil(math.sqrt(len(tiles)))
    across, down = size + _GAP, size + _CAPTION + _GAP
    sheet = Image.new("RGB", (columns * across + _GAP, -(-len(tiles) // columns) * down + _GAP), "white")
    for number, (picture, caption) in enumerate(tiles):
        cell = Image.new("RGB", (size, size + _CAPTION), "white")
        cell.paste(picture, ((size - picture.width) // 2, size - picture.height))
        ImageDraw.Draw(cell).text((0, size + 1), caption, "black", _font())
        sheet.paste(cell, (_GAP + number % columns * across, _GAP + number // columns * down))
    if file is not None:
        sheet.save(file)
    return sheet


def thumbnail(
    sample: Mapping[str, Any], size: int, classes: Sequence[str], levels: Levels | None = None
) -> Image.Image:
    picture = Image.fromarray(_pixels(as_numpy(sample["image"]), levels))
    scale = size / max(picture.size)
    picture = picture.resize((max(round(picture.width * scale), 1), max(round(picture.height * scale), 1)))
    boxes = as_numpy(sample.get("boxes", [])).reshape(-1, 4)[: sample.get("boxes_lengths")] * scale
    pen = ImageDraw.Draw(picture)
    labelled = list(zip(boxes.tolist(), sample.get("labels", itertools.repeat(0)), strict=False))
    for box, label in labelled:
        corners = [*map(min, box[:2], box[2:]), *map(max, box[:2], box[2:])]
        pen.rectangle(corners, outline=_colour_of(label), width=2)
    taken: list[Tag] = []
    named = set()
    for box, label in labelled if "labels" in sample else ():
        # In a crowd each class is named once, and its colour tells the rest.
        is_wanted = (name := _name(label, classes)) not in named or len(boxes) <= _MOST_NAMED_BOXES
        if is_wanted and (tag := _free_tag(box, name, picture.size, taken)):
            pen.rectangle(tag, _colour_of(label))
            pen.text((tag[0] + 2, tag[1] - 1), name, "black", _font())
            taken.append(tag)
            named.add(name)
    return picture


def _colour_of(label: Any) -> tuple[int, ...]:
    """Light enough for black text."""
    hue = label * 0.618 % 1 if isinstance(label, (int, np.integer)) else 0
    return tuple(round(255 * level) for level in colorsys.hsv_to_rgb(hue, 0.55, 1))


def _free_tag(box: Sequence[float], name: str, size: tuple[int, int], taken: Sequence[Tag]) -> Tag | None:
    """A place above, in or below the box that lies in the picture and covers no other name."""
    width = math.ceil(_font().getlength(name)) + 3
    x = max(min(round(box[0]), size[0] - 1 - width), 0)
    for top in (box[1] - _TAG + 1, box[1], box[3]):
        y = max(min(round(top), size[1] - 1 - _TAG), 0)
        if all(
            x > right or x + width < left or y > low or y + _TAG < high for left, high, right, low in taken
        ):
            return x, y, x + width, y + _TAG
    return None


@functools.cache
def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(12)


def _samples_in(item: Any) -> Iterator[Mapping[str, Any]]:
    if isinstance(item, (tuple, list)):
        item = dict(zip(("image", "label"), item, strict=False))
    elif hasattr(item, "shape"):
        item = {"image": item}
    if not isinstance(item, Mapping) or "image" not in item:
        if isinstance(item, Mapping) and not isinstance(item.get("path"), str):
            raise ValueError(f"show needs samples with an 'image', but these have {list(item)}")
        item = Load()(item)
    wanted = ("image", "boxes", "boxes_lengths", "labels", "label")
    fields = {name: as_numpy(item[name]) for name in wanted if name in item}
    if fields["image"].ndim < 4:
        yield fields
    else:
        for row in range(len(fields["image"])):
            yield {name: values[row] for name, values in fields.items()}


def _pixels(image: Any, levels: Levels | None) -> Pixels:
    if image.ndim == 3 and image.shape[0] in (1, 3) and (image.shape[2] not in (1, 3) or levels):
        image = image.transpose(1, 2, 0)
    if image.ndim not in (2, 3) or image.shape[2:] not in ((), (1,), (3,)):
        raise ValueError(f"an image of shape {image.shape} cannot be shown: it needs 1 or 3 channels")
    image = np.broadcast_to(np.atleast_3d(image), (*image.shape[:2], 3))
    if image.dtype != np.uint8 and levels:
        image = (image[..., :: -1 if levels.bgr else 1] - levels.bias) / levels.scale
    elif image.dtype != np.uint8:
        image = (image - image.min()) * (255 / (float(np.ptp(image)) or 1))
    return np.ascontiguousarray(np.rint(image).clip(0, 255), np.uint8)


def _levels_in(node: Node) -> Levels | None:
    route = node.routes[0]
    if isinstance(route.origin, Batch):
        return _levels_in(route.origin.parent)
    return next((stage.fn.levels for stage in reversed(route.stages) if isinstance(stage.fn, Load)), None)


def _caption(sample: Mapping[str, Any], classes: Sequence[str]) -> str:
    return _name(np.asarray(sample["label"]).tolist(), classes) if "label" in sample else ""


def _name(label: Any, classes: Sequence[str]) -> str:
    is_known = isinstance(label, (int, np.integer)) and 0 <= label < len(classes)
    name = printable(classes[label] if is_known else label)[:60]
    # The font has little beyond ASCII, and would draw every other name as the same row of boxes.
    return name if name.isascii() or not is_known else f"{label} {name}"
