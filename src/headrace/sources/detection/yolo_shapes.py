"""The polygons and key points of YOLO's rows."""

from __future__ import annotations

import re
from array import array
from collections.abc import Iterable, Sequence

from headrace.parsing.findings import bad_input
from headrace.sources.detection.collector import Collector
from headrace.sources.detection.flip_order import flip_order_of
from headrace.sources.detection.shapes import Shapes
from headrace.sources.detection.yolo_config import Config


def add_shapes(shapes: Shapes, row: Sequence[float], shape: tuple[int, ...]) -> None:
    """`row` is empty for one that has only a box."""
    shapes.add_mask(lambda masks: masks.add_polygons([] if shape else [array("d", row[1:])]))
    numbers = row[5 : 5 + shape[0] * shape[1]] if shape else []
    shapes.add_points(lambda points: points.add(_with_visibility(numbers) if shape[1:] == (2,) else numbers))


def _with_visibility(pairs: Sequence[float]) -> list[float]:
    """Points that are not labelled are written as negative, or as 0, 0."""
    points = zip(pairs[::2], pairs[1::2], strict=True)
    return [n for x, y in points for n in ((0, 0, 0) if min(x, y) < 0 or x == y == 0 else (x, y, 2))]


def settle_shapes(
    boxes: Collector, shape: tuple[int, ...], flip_idx: object, config: Config | None, name: str
) -> None:
    records, points = boxes.records, boxes.shapes.points
    if boxes.options.masks and (shape or (boxes.labels and "masks" not in records.offers)):
        found = "key points (if not, pass kpt_shape=())" if shape else "only boxes"
        advice = "Leave out masks=True, or name the folder of the polygons in labels=."
        raise bad_input(name, 0, f"its rows have no polygons, but {found}. {advice}")
    if points is None:
        return
    if not shape:
        raise bad_input(name, 0, "its rows show no key points. Pass kpt_shape=, or leave out keypoints=True.")
    points.count, names = shape[0], _names_in(config, shape[0])
    if names:
        records.read_info["keypoint_names"] = names
    if flip_idx is None and config and config.flip_idx:
        flip_idx, name = config.flip_idx, config.file
    points.flip_order = flip_order_of(names) if flip_idx is None else _order_in(flip_idx, shape[0], name)


def _names_in(config: Config | None, count: int) -> tuple[str, ...]:
    """If all classes have the same."""
    stated = config.kpt_names if config else None
    first, *others = stated.values() if stated and isinstance(stated, dict) else [stated]
    if isinstance(first, list) and len(first) == count and all(one == first for one in others):
        return tuple(map(str, first))
    return ()


def _order_in(flip_idx: object, count: int, file: str) -> tuple[int, ...]:
    """It is a list of numbers or of texts, or one text from the command line."""
    listed = flip_idx if isinstance(flip_idx, Iterable) and not isinstance(flip_idx, str) else [flip_idx]
    order = tuple(int(number) for one in listed for number in re.findall("-?[0-9]{1,6}", str(one)))
    if sorted(order) != list(range(count)):
        problem = f"flip_idx must have each of the numbers 0 to {count - 1} once, but is {list(order)[:200]}"
        raise bad_input(file, 0, problem)
    return order
