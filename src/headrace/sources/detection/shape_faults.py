"""Judges the masks and key points that a source has read, once its boxes are settled."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from headrace.parsing import findings
from headrace.parsing.findings import BadInput, Finding
from headrace.sources.detection.records import DetectionRecords
from headrace.sources.detection.shapes import Shapes
from headrace.sources.detection.sizes import Sizes


class Boxes(NamedTuple):
    """For each box that is to be kept: its number as read, its image and its line."""

    numbers: NDArray[np.int64]
    owners: NDArray[np.int64]
    lines: NDArray[np.uint32]


def are_sound(
    name: str, records: DetectionRecords, shapes: Shapes, boxes: Boxes, sizes: Sizes, drops: bool
) -> NDArray[np.bool_]:
    """Which of the boxes may stay. A faulty one is an error unless the source `drops` them."""

    def finding(box: int, kind: str, text: str) -> Finding:
        image = int(boxes.owners[box])
        text = f"an object in {records.paths[image]}: {text}"
        return Finding(kind, records.annotation_of(image), int(boxes.lines[box]), text, image)

    def among(numbers: Sequence[int] | NDArray[np.int64]) -> NDArray[np.bool_]:
        return np.isin(boxes.numbers, numbers)

    _find_wrong_sizes(shapes, boxes, sizes)
    is_bad = among(list(shapes.faults))
    bad = np.flatnonzero(is_bad).tolist()
    for box in bad if findings.is_collecting() or not drops else ():
        kind, text = shapes.faults[int(boxes.numbers[box])]
        advice = f' {len(bad):,} of {len(is_bad):,} objects are faulty; bad_boxes="drop" leaves them out.'
        findings.refuse(BadInput(finding(box, kind, f"{text}." + advice * (not findings.is_collecting()))))
    shapes.faults.clear()
    records.read_info["boxes"] -= len(bad)
    records.read_info["bad_boxes"] += len(bad)
    said = [f"left out {len(bad):,} objects whose mask or key points are malformed"] * bool(bad)
    if shapes.masks is not None:
        degenerate = np.flatnonzero(among(shapes.masks.degenerate) & ~is_bad).tolist()
        empty = np.flatnonzero(shapes.masks.are_lacking()[boxes.numbers] & ~is_bad).tolist()
        for box in degenerate:
            findings.remark(finding(box, "degenerate polygon", "a polygon has under three points"))
        for box in empty if findings.is_collecting() else ():
            findings.remark(finding(box, "empty mask", "it has a box, but no mask"))
        records.read_info |= {"degenerate_polygons": len(degenerate), "empty_masks": len(empty)}
        said += [f"left out polygons of under three points in {len(degenerate):,} masks"] * bool(degenerate)
        if empty:
            first = finding(empty[0], "", "").place
            said.append(f"{len(empty):,} of {len(is_bad):,} boxes get an empty mask, as at {first}")
    if said:
        findings.warn(f"{name}: {'; '.join(said)}")
    return ~is_bad


def _find_wrong_sizes(shapes: Shapes, boxes: Boxes, sizes: Sizes) -> None:
    """Runs cover the whole image, in its own size or in the one that is scaled to it."""
    if shapes.masks is None or not len(boxes.numbers):
        return
    runs = np.array(shapes.masks.run_sizes, np.int64).reshape(-1, 3)
    runs = runs[np.isin(runs[:, 0], boxes.numbers)]
    images = boxes.owners[np.searchsorted(boxes.numbers, runs[:, 0])]
    own = sizes.written[images]
    fits = (runs[:, 1:] == own).all(axis=1) | (own <= 0).any(axis=1)
    fits |= sizes.scaled[images] & (runs[:, 1:] == sizes.stated[images]).all(axis=1)
    for (number, height, width), size in zip(runs[~fits].tolist(), own[~fits].tolist(), strict=True):
        text = f"its mask is {width}x{height}, but the image is {size[1]}x{size[0]}"
        advice = ". A mask's size is [height, width]" * ([width, height] == size)
        shapes.faults.setdefault(number, ("mask size", text + advice))
