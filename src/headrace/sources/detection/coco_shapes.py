"""The masks and key points of COCO's annotations."""

from __future__ import annotations

import contextlib
from array import array
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from headrace.sources.detection.flip_order import flip_order_of
from headrace.sources.detection.instance_masks import InstanceMasks
from headrace.sources.detection.key_points import KeyPoints
from headrace.sources.detection.shapes import Shapes


def add_mask(written: Any, masks: InstanceMasks) -> None:
    if not written:
        masks.add_polygons([])
    elif isinstance(written, dict):
        if not isinstance(size := written["size"], list) or len(size) != 2:
            raise ValueError("its size must be [height, width]")
        masks.add_runs(int(size[0]), int(size[1]), written["counts"])
    elif not isinstance(written, list) or isinstance(written[0], dict):
        raise ValueError("segmentation must be a list of polygons, or an object with size and counts")
    else:
        # Converters also write one polygon without the outer list, as numbers or as points.
        is_one = not isinstance(written[0], list) or all(map(_is_a_point, written))
        masks.add_polygons([_numbers(polygon) for polygon in ([written] if is_one else written)])


def add_points(written: Any, points: KeyPoints) -> None:
    points.add(_numbers(written or []))


def _is_a_point(written: Any) -> bool:
    return isinstance(written, list) and len(written) == 2 and not isinstance(written[0], list)


def _numbers(written: Any) -> array[float]:
    if not isinstance(written, list):
        raise ValueError("expected a list of numbers")
    try:
        return array("d", written)
    except TypeError:  # numbers in quotes, or a list for each point
        return array("d", np.asarray(written, np.float64).tobytes())


def name_points(
    shapes: Shapes, categories: Mapping[Any, Any], of_boxes: Sequence[Hashable], used: Sequence[int]
) -> dict[str, Any]:
    """Settles their number and their mirror partners, and returns what `.info` says of them.

    `categories` are the entries by id. A box's is `of_boxes[n]`, where n is its place in `used`.
    """
    points = shapes.points
    assert points is not None
    named = {key: entry for key, entry in categories.items() if _names_in(entry)}
    names = list(dict.fromkeys(map(_names_in, named.values())))
    counts, kinds = points.counts(), np.asarray(used, np.int64)
    expected = np.array([len(_names_in(named.get(key, {}))) for key in of_boxes], np.int64)[kinds]
    # Where a category names none, its objects have as many as most of them.
    for kind in np.unique(kinds[(expected == 0) & (counts > 0)]):
        expected[kinds == kind] = np.bincount(counts[(kinds == kind) & (counts > 0)]).argmax()
        names.append(())
    for box in np.flatnonzero((counts > 0) & (counts != expected)).tolist():
        text = f"it has {counts[box]} key points, but its category has {expected[box]}"
        shapes.faults.setdefault(box, ("bad key points", text))
    points.count = max(int(expected.max(initial=0)), *map(len, names), 0)
    # A record has one order for all of its objects.
    orders = {order and (*order, *range(len(order), points.count)) for order in map(flip_order_of, names)}
    points.flip_order = orders.pop() if len(orders) == 1 else None
    if len(names) != 1 or not names[0]:
        return {}
    return {"keypoint_names": names[0], "skeleton": _skeleton_in(next(iter(named.values())), points.count)}


def _names_in(category: Mapping[str, Any]) -> tuple[str, ...]:
    names = category.get("keypoints")
    return tuple(map(str, names)) if isinstance(names, list) else ()


def _skeleton_in(category: Mapping[str, Any], count: int) -> tuple[tuple[int, int], ...]:
    """Pairs of points, from 0. It is only drawn, so one that makes no sense is none."""
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        pairs = [(int(a), int(b)) for a, b in category.get("skeleton") or ()]
        first = int(all(map(all, pairs)))  # COCO counts from 1, and some converters from 0
        if all(first <= end < count + first for pair in pairs for end in pair):
            return tuple((a - first, b - first) for a, b in pairs)
    return ()
