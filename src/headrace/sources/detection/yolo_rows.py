"""The rows of YOLO's label files: a box, a box and its key points, or a polygon."""

from __future__ import annotations

import contextlib
import itertools
import re
import statistics
from collections.abc import Iterator, Sequence

from headrace.io import paths
from headrace.parsing.findings import BadInput, bad_input, line_error, refuse
from headrace.parsing.numbers import numbers_in
from headrace.parsing.reader import read_lines
from headrace.sources.detection.collector import Collector
from headrace.sources.detection.forms import ANGLE_ADVICE, OUTLINED, in_degrees
from headrace.sources.detection.records import DetectionRecords
from headrace.sources.detection.yolo_shapes import add_shapes
from headrace.sources.labels import Labels

_BOX = "a class, then centre x, centre y, width and height"
_FILES_LOOKED_AT, _ROWS_LOOKED_AT = 200, 1000


def key_point_shape(
    stated: object, records: DetectionRecords, name: str, encoding: str | None
) -> tuple[int, ...]:
    """How many key points follow a box, and the numbers in each. () if longer rows are polygons."""
    if stated is not None:
        shape = tuple(map(int, re.findall("[0-9]{1,6}", str(stated))))
        if stated != () and shape[1:] not in ((2,), (3,)):
            raise bad_input(name, 0, f"kpt_shape must be like (17, 3) or (12, 2), not {repr(stated)[:80]}")
        return shape
    rows = list(itertools.islice(_long_rows(records, encoding), _ROWS_LOOKED_AT))
    length = statistics.mode(map(len, rows)) if rows else 0
    alike = [row for row in rows if len(row) == length]
    if not rows or len(alike) < 0.8 * len(rows) or all(map(_is_turned_box, alike)):
        return ()
    if (length - 5) % 3 == 0 and all(set(row[7::3]) <= {0, 1, 2} for row in alike):
        return (length - 5) // 3, 3
    # Many rows of one length are a sign in itself, except for quadrilaterals. Otherwise a polygon shows in
    # its second point, which lies by the others as a box's size seldom does.
    is_uniform = length > 9 and len(alike) > 1
    fitting = sum(_holds(row, row[5:]) and (is_uniform or not _holds(row, row[3:5])) for row in alike)
    if length % 2 and 2 * fitting > len(alike):
        advice = f"Pass kpt_shape=({(length - 5) // 2}, 2) for key points, or kpt_shape=() for polygons."
        raise bad_input(name, 0, f"its rows of {length} numbers may be boxes with key points. {advice}")
    return ()


def read_boxes(boxes: Collector, index: int, shape: tuple[int, ...], encoding: str | None) -> bool:
    """Whether the image has a label file."""
    file, labels = boxes.records.annotation_of(index), Labels(True, boxes.records.classes)
    if not paths.isfile(file):
        return False
    try:
        lines = list(read_lines(file, encoding))
    except BadInput as error:
        refuse(error.of_record(index))
        return True
    angles = boxes.options.angles
    expected = _BOX + (f", and {shape[0]} key points of {shape[1]}" if shape else ", or a polygon's points")
    for number, line in lines:
        if line.startswith("#") or not line.strip(",;"):
            continue
        try:
            found = numbers_in(line) or []
            more = len(found) - 5  # one more is a score, or a turned box's angle
            fits = more - shape[0] * shape[1] in (0, 1) if shape else more > 0 and more % 2 == 0
            if not (fits or more in (0, 1)) or found[0] < 0:
                advice = "For key points, pass kpt_shape=." * (more > 1 and not shape)
                raise line_error(file, number, expected, line, advice)
            if more == 1 and not 0 <= found[5] <= 1 and angles is None:
                raise bad_input(file, number, f"the sixth number, {found[5]:g}, is no score. {ANGLE_ADVICE}")
            label = labels.number_of(repr(found[0]), file, number, line, expected)
        except BadInput as error:
            refuse(error.of_record(index))
        else:
            if shape or more < 2:
                boxes.add(
                    index, found[1:5], label, number, degrees=in_degrees(found[-1] * (more == 1), angles)
                )
            else:
                boxes.add(index, _around(found[1::2], found[2::2]), label, number, degrees=OUTLINED)
            if more > 1:
                boxes.records.offers.add("keypoints" if shape else "masks")
            if boxes.shapes:
                add_shapes(boxes.shapes, found if more > 1 else [], shape)
    return True


def _long_rows(records: DetectionRecords, encoding: str | None) -> Iterator[list[float]]:
    files = filter(paths.isfile, map(records.annotation_of, range(len(records))))
    for file in itertools.islice(files, _FILES_LOOKED_AT):
        with contextlib.suppress(BadInput):  # it is reported when its boxes are read
            rows = (numbers_in(line) or [] for _, line in read_lines(file, encoding))
            yield from (row for row in rows if len(row) > 6)


def _is_turned_box(row: Sequence[float]) -> bool:
    """Four corners whose diagonals share their middle."""
    return len(row) == 9 and all(abs(row[i] + row[i + 4] - row[i + 2] - row[i + 6]) < 0.002 for i in (1, 2))


def _holds(row: Sequence[float], points: Sequence[float]) -> bool:
    """Whether they lie in or just by the row's box. Hidden key points are at 0, 0."""
    x, y, width, height = row[1:5]
    pairs = zip(points[::2], points[1::2], strict=False)
    return all(a == b == 0 or (abs(a - x) <= 0.6 * width and abs(b - y) <= 0.6 * height) for a, b in pairs)


def _around(xs: Sequence[float], ys: Sequence[float]) -> list[float]:
    return [(min(xs) + max(xs)) / 2, (min(ys) + max(ys)) / 2, max(xs) - min(xs), max(ys) - min(ys)]
