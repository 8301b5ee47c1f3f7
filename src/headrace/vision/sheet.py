"""`show`: a contact sheet of what a pipeline delivers."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from headrace.core.errors import whole_number
from headrace.pipeline import Pipeline, node_of, sources_of
from headrace.plan.nodes import Batch, Node
from headrace.vision.load import Load
from headrace.vision.render.kernels.types import Levels
from headrace.vision.sheet_pixels import bands_last
from headrace.vision.sheet_samples import Sample, samples_in
from headrace.vision.thumbnail import Legend, font, name_of, thumbnail

_GAP, _CAPTION = 6, 16
# Of a soft label: how many classes are named, and the characters that each name may take among others.
_MOST_SHARES, _SHARED_NAME = 3, 12


def show(
    pipeline: Iterable[Any],
    file: str | os.PathLike[str] | None = None,
    *,
    count: int = 16,
    size: int = 224,
) -> Image.Image:
    """The first `count` samples with their labels, boxes, masks and key points, in tiles of `size` pixels.

    It takes a pipeline, batched or not, or a loader. The sheet is saved to `file` if one is given, and a
    notebook displays it. A pipeline's `Normalize` is undone; other floats are stretched to full contrast.
    """
    count, size = whole_number("count", count, 1), whole_number("size", size, 16)
    legend, is_batched = Legend(), False
    if isinstance(pipeline, Pipeline):
        legend, is_batched = _legend_of(pipeline), node_of(pipeline).batched
    elif not isinstance(pipeline, Iterable):
        raise TypeError("show takes a pipeline or a loader. For a stream, pass hr.Loader(stream).")
    samples = itertools.islice(
        (sample for item in pipeline for sample in samples_in(item, is_batched)), count
    )
    rows = [list(_tiles_of(sample, size, legend)) for sample in samples]
    if not (tiles := [tile for row in rows for tile in row]):
        raise ValueError("there is no sample to show")
    views = len(rows[0])  # those of one sample stay side by side
    columns = views * math.ceil(math.sqrt(len(tiles)) / views)
    across, down = size + _GAP, size + _CAPTION + _GAP
    sheet = Image.new("RGB", (columns * across + _GAP, -(-len(tiles) // columns) * down + _GAP), "white")
    for number, (picture, caption) in enumerate(tiles):
        cell = Image.new("RGB", (size, size + _CAPTION), "white")
        cell.paste(picture, ((size - picture.width) // 2, size - picture.height))
        ImageDraw.Draw(cell).text((0, size + 1), caption, "black", font())
        sheet.paste(cell, (_GAP + number % columns * across, _GAP + number // columns * down))
    if file is not None:
        sheet.save(file)
    return sheet


def _tiles_of(sample: Sample, size: int, legend: Legend) -> Iterator[tuple[Image.Image, str]]:
    """Each view's picture and caption. Boxes and masks belong to no one of several views."""
    views, label = sample["views"], _label_text(sample["label"], legend.classes) if "label" in sample else ""
    for number, view in enumerate(views):
        height, width, bands = bands_last(view, legend.levels).shape
        notes = [
            label * (number == 0),
            f"view {number}, {width}x{height}" * (len(views) > 1),
            f"3 of {bands} bands" * (bands > 3),
        ]
        yield thumbnail(view, sample if len(views) == 1 else {}, size, legend), "; ".join(filter(None, notes))


def _label_text(label: NDArray[Any], classes: Sequence[str]) -> str:
    if label.ndim != 1 or label.dtype.kind != "f" or len(label) < 2 or label.min() < 0 or label.max() > 1:
        return name_of(label.tolist(), classes)
    # Smoothing gives every class a little.
    first, *others = np.argsort(-label, kind="stable")[:_MOST_SHARES].tolist()
    largest = [first, *(n for n in others if label[n] > label.min() or label[n] >= 1 / _MOST_SHARES)]
    most = _SHARED_NAME if len(largest) > 1 else None
    return ", ".join(f"{name_of(n, classes)[:most]} {label[n]:.0%}" for n in largest)


def _legend_of(pipeline: Pipeline) -> Legend:
    node, classes = node_of(pipeline), pipeline.classes
    origin = node.routes[0].origin
    if classes and isinstance(origin, Batch) and getattr(origin.batching.collate, "background", False):
        classes = ("background", *classes)
    info = getattr(sources_of(node)[0], "read_info", {})
    return Legend(classes, _levels_in(node), info.get("skeleton", ()), names_ids="boxes" not in info)


def _levels_in(node: Node) -> Levels | None:
    route = node.routes[0]
    if isinstance(route.origin, Batch):
        return _levels_in(route.origin.parent)
    return next((stage.fn.levels for stage in reversed(route.stages) if isinstance(stage.fn, Load)), None)
