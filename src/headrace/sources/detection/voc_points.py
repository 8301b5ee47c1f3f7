"""Key points in VOC's XML: the elements of an <object> that have an <x> and a <y>."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

from headrace.parsing.findings import BadInput, bad_input, line_error
from headrace.parsing.numbers import as_number
from headrace.parsing.xml_file import Element, read_xml
from headrace.sources.detection.flip_order import flip_order_of
from headrace.sources.detection.key_points import KeyPoints
from headrace.sources.detection.shapes import Shapes

# x, y and visibility by name.
Points = Mapping[str, tuple[float, float, float]]

_GROUPS = ("keypoints", "points", "landmarks")
_VISIBLE = {"": 2, "1": 2, "true": 2, "0": 1, "false": 1}


def points_of(file: str, thing: Element) -> Points:
    found: dict[str, tuple[float, float, float]] = {}
    for point in _elements_in(thing):
        if (name := point.text_of("name") or point.tag) in found:
            raise bad_input(file, point.line, f"two key points are called {name!r}: give each a <name>")
        x, y = (as_number(point.text_of(axis)) for axis in "xy")
        stated = point.text_of("v") or point.text_of("visibility")
        visibility = as_number(stated) if stated else _VISIBLE.get(point.text_of("visible").lower())
        if x is None or y is None or visibility is None:
            written = ", ".join(f"{child.tag} {child.text.strip()}" for child in point.children)
            raise line_error(file, point.line, "numbers for a key point's <x>, <y> and visibility", written)
        found[name] = x, y, visibility
    return found


def names_in(files: Iterable[str], encoding: str | None) -> set[str]:
    names: set[str] = set()
    for file in files:
        with contextlib.suppress(BadInput):  # it is reported if it is in the split
            things = (child for child in read_xml(file, encoding).children if child.tag == "object")
            names.update(name for thing in things for name in points_of(file, thing))
    return names


def add_all(shapes: Shapes, of_boxes: Sequence[Points], more_names: set[str]) -> tuple[str, ...]:
    """Returns their names, which are sorted."""
    names = tuple(sorted(more_names.union(*of_boxes)))
    for points in of_boxes:
        numbers = [number for name in names for number in points.get(name, (0, 0, 0))]
        shapes.add_points(partial(KeyPoints.add, numbers=numbers))
    assert shapes.points is not None
    shapes.points.count, shapes.points.flip_order = len(names), flip_order_of(names)
    return names


def has_points(thing: Element) -> bool:
    return any(_elements_in(thing))


def _elements_in(thing: Element) -> Iterator[Element]:
    for child in thing.children:
        for point in child.children if child.tag in _GROUPS else [child]:
            if point.find("x") and point.find("y"):
                yield point
