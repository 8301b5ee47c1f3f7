"""What the header of a list of boxes says."""

from __future__ import annotations

import contextlib
import re

from headrace.parsing.cells import LABEL_HEADINGS, plain_name
from headrace.parsing.findings import BadInput
from headrace.parsing.numbers import as_number
from headrace.parsing.table import Table

_BOX = "(b?box|rect)"
HEADINGS = {
    "label": (*(names.replace("|y|", "|") for names in LABEL_HEADINGS), "species|object(name)?", "name"),
    "box": ("b?box(es)?|boundingbox|x1,?y1,?x2,?y2",),
    # x1 is the right edge if another column is the left one.
    "left": (f"{_BOX}?(x0|xmin|minx|xtl|left)", f"{_BOX}?(x1|x)"),
    "top": (f"{_BOX}?(y0|ymin|miny|ytl|top)", f"{_BOX}?(y1|y)"),
    "right": (f"{_BOX}?(x2|xmax|maxx|xbr|right)", f"{_BOX}?x1"),
    "bottom": (f"{_BOX}?(y2|ymax|maxy|ybr|bottom)", f"{_BOX}?y1"),
    "cx": (f"{_BOX}?(cx|xc|xcent(er|re)|cent(er|re)x)",),
    "cy": (f"{_BOX}?(cy|yc|ycent(er|re)|cent(er|re)y)",),
    "width": (f"{_BOX}w(idth)?", "w", "width"),
    "height": (f"{_BOX}h(eight)?", "h", "height"),
    "image_width": ("(image|img|im)w(idth)?", "w(idth)?"),
    "image_height": ("(image|img|im)h(eight)?", "h(eight)?"),
    "angle": (f"{_BOX}?(angle|rotation|theta)(deg(rees)?|rad(ians)?)?",),
    "crowd": ("(is)?crowd",),
    "difficult": ("difficult",),
}
_COLUMNS = {
    "xyxy": ("left", "top", "right", "bottom"),
    "cxcywh": ("cx", "cy", "width", "height"),
    "xywh": ("left", "top", "width", "height"),
}
_UNDERSTOOD = "Name them xmin, ymin, xmax, ymax; or x, y, box_width, box_height; or cx, cy, w, h; or bbox."


def box_columns(table: Table, unlabelled: bool) -> tuple[str | None, tuple[str, ...]]:
    """The form that the header names, and the columns of a box. Without any, a line is read by position."""
    known, unknown = table.columns.keys(), table.unknown_headings()
    form = next((form for form, names in _COLUMNS.items() if set(names) <= known), None)
    columns = _COLUMNS[form] if form else ("box",) if "box" in known else ()
    if not columns and any(known & set(names) for names in _COLUMNS.values()):
        raise table.header_error("names only some of a box's coordinates", _UNDERSTOOD)
    # A polygon's further corners, or a second size that may be the box's.
    doubt = r"[xy]\d" + "|.*(width|height).*" * ("width" in columns)
    is_twice = "width" in columns and list(map(plain_name, table.header)).count("width") > 1
    if form and (is_twice or any(re.fullmatch(doubt, plain_name(name)) for name in unknown)):
        raise table.header_error("leaves open which columns are the box", _UNDERSTOOD)
    if columns and unknown and "label" not in known and not unlabelled:
        advice = (
            'If that is the label, name it label, class or category. If there is none, pass label="none".'
        )
        raise table.header_error(f"names no label, but has {unknown[0][:40]!r}", advice)
    return form, columns


def size_columns(table: Table, columns: tuple[str, ...]) -> tuple[str, ...]:
    """Those of the image's height and width, if there are any."""
    if columns and table.columns.keys() >= {"image_height", "image_width"}:
        return "image_height", "image_width"
    if not columns or "width" in columns or not table.columns.keys() >= {"height", "width"}:
        return ()
    # Beside corners, a bare "width" is the image's unless it repeats the box's.
    repeats = []
    for row in table.sample:
        with contextlib.suppress(BadInput, ValueError):
            fields = table.named(*row)
            cells = (
                re.findall(r"-?[\d.]+", fields["box"]) if columns == ("box",) else map(fields.get, columns)
            )
            left, _, third, _, width = (as_number(cell or "") or 0 for cell in (*cells, fields["width"]))
            repeats.append(min(abs(third - left - width), abs(third - width)) <= 1)
    is_the_boxes = all(repeats) or re.match(_BOX, plain_name(table.header[table.columns["width"]]))
    return () if is_the_boxes else ("height", "width")
