"""The box of an <object> in VOC's XML, which some tools turn."""

from __future__ import annotations

import math

from headrace.parsing.findings import bad_input, line_error
from headrace.parsing.numbers import as_number
from headrace.parsing.xml_file import Element
from headrace.sources.detection.forms import ANGLE_ADVICE, Angles, in_degrees

_SIDES = ("xmin", "ymin", "xmax", "ymax")


def box_of(file: str, thing: Element, angles: Angles) -> tuple[list[float], float, int]:
    """Its corners, the degrees by which it is turned about its centre, and its line."""
    box = thing.find("bndbox") or thing.find("robndbox")
    if box is None or not thing.text_of("name"):
        raise bad_input(file, thing.line, "expected <name> and <bndbox> in this <object>")
    if box.tag == "robndbox":  # roLabelImg's, in radians
        x, y, width, height, angle = (_number(file, box, tag) for tag in ("cx", "cy", "w", "h", "angle"))
        if angles is None and abs(angle) > 2 * math.pi + 0.01:
            raise bad_input(file, box.line, f"the angle {angle:g} is no radians. {ANGLE_ADVICE}")
        corners = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        return corners, in_degrees(angle, angles or "radians"), box.line
    corners = [_number(file, box, side) for side in _SIDES]
    attributes = thing.find("attributes")
    for attribute in attributes.children if attributes else ():
        if attribute.text_of("name") == "rotation":  # CVAT's, unless a user has one such as "left"
            return (
                corners,
                in_degrees(as_number(attribute.text_of("value")) or 0, angles or "degrees"),
                box.line,
            )
    angle = as_number(box.text_of("angle") or box.text_of("rotation")) or 0
    if angle and angles is None:
        raise bad_input(file, box.line, f"this box has an angle of {angle:g}. {ANGLE_ADVICE}")
    return corners, in_degrees(angle, angles), box.line


def _number(file: str, box: Element, tag: str) -> float:
    if (number := as_number(box.text_of(tag))) is None:
        raise line_error(file, (box.find(tag) or box).line, f"a number in <{tag}>", box.text_of(tag))
    return number
