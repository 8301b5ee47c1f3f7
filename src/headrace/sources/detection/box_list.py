"""Lists with an image's path and its boxes on each line."""

from __future__ import annotations

import os
import re
from typing import Literal, NamedTuple

from headrace.core.errors import one_of
from headrace.io import paths
from headrace.parsing.findings import BadInput, bad_input, line_error, refuse
from headrace.parsing.numbers import as_integer, as_number, is_number
from headrace.parsing.table import IMAGE_SUFFIXES, Table
from headrace.pipeline import Pipeline
from headrace.sources.detection.box_header import HEADINGS, box_columns, size_columns
from headrace.sources.detection.collector import BadBoxes, Collector, Options
from headrace.sources.detection.forms import ANGLE_ADVICE, FORMS, Angles, Form, in_degrees
from headrace.sources.detection.ocr_list import is_ocr_list, read_regions
from headrace.sources.detection.records import DetectionRecords
from headrace.sources.detection.sizes import WrongSize
from headrace.sources.folders import find_root, folder_of, spread
from headrace.sources.labels import Classes, Labels, are_numbers, class_names
from headrace.sources.records import StrPath
from headrace.sources.splits import number_as_in_training

_EXPECTED = "a path, then a label and four numbers for each box"
_GROUPED = re.compile(r"[1-9],\d{3}")
_BETWEEN_NUMBERS = re.compile(r"[\s,;|()\[\]]+")


class _Row(NamedTuple):
    path: str
    # The label and the four numbers of each box, in the file's order.
    tokens: list[str]
    # Whether the way that they are grouped shows where the label is.
    label_is_first: bool | None = True
    flags: tuple[int, int] = (0, 0)
    has_label: bool = True
    angle: str = ""


@paths.remembering()
def box_list(
    file: StrPath,
    root: StrPath | None = None,
    *,
    boxes: Literal["xyxy", "xywh", "cxcywh"] | None = None,
    normalized: bool = False,
    label: Literal["first", "last", "none"] | None = None,
    classes: Classes = None,
    bad_boxes: BadBoxes = "raise",
    upright_boxes: bool | None = None,
    wrong_size: WrongSize = "raise",
    angles: Angles = None,
    encoding: str | None = None,
) -> Pipeline:
    """Boxes from lines such as `path<TAB>label<TAB>x1,y1,x2,y2`. An image's lines become one record.

    `boxes` is the form of the four numbers: what a header says, or else "xyxy". They are pixels, or
    shares of the image if `normalized`. `label` says whether it comes before or after its numbers,
    or that there is "none". PaddleOCR's detection lists are read too.
    """
    file = os.fspath(file)
    if boxes is not None:
        one_of("boxes", boxes, tuple(FORMS))
    if label is not None:
        one_of("label", label, ("first", "last", "none"))
    options, names = (
        Options(bad_boxes, upright_boxes, wrong_size, angles),
        class_names(classes, encoding=encoding),
    )

    def read(file: str) -> Collector:
        if not is_ocr_list(file, encoding):
            return _read(file, root, boxes, normalized, label, names, options, encoding)
        regions = Collector(DetectionRecords("", file), Form("xyxy", normalized), options)
        read_regions(file, regions, names, encoding)
        regions.records.root = _root_of(root, file, spread(regions.records))
        return regions

    collector = read(file)
    records, collector.reads_headers = collector.records, True
    if classes is None:
        records.classes = number_as_in_training(
            file, records.classes, collector.labels, lambda training: read(training).records.classes
        )
    return collector.finish(file)


def _root_of(root: StrPath | None, file: str, names: list[str]) -> str:
    return find_root(root, file, names, [paths.join(folder_of(file), up, "images") for up in ("", "..")])


def _read(
    file: str,
    root: StrPath | None,
    boxes: str | None,
    normalized: bool,
    label: str | None,
    classes: tuple[str, ...],
    options: Options,
    encoding: str | None,
) -> Collector:
    table = Table(file, encoding, IMAGE_SUFFIXES, HEADINGS, "box")
    named, columns = box_columns(table, label == "none")
    sides = () if normalized else size_columns(table, columns)
    sample = [row for row in (_row_or_none(table, columns, *line) for line in table.sample) if row]
    votes = [row.has_label for row in sample if row.tokens]
    labelled = "label" in table.columns or (label != "none" if label else 2 * sum(votes) >= len(votes))
    labelled = labelled and ("label" in table.columns or not named)
    sample = [row for row in sample if row.has_label == labelled or not row.tokens]
    is_first = bool(columns) or not labelled or (label == "first" if label else _label_is_first(file, sample))
    records = DetectionRecords(_root_of(root, file, [row.path for row in sample[:50]]), file)
    collector = Collector(records, Form(boxes or named or "xyxy", normalized), options)
    collector.remedy = lambda form: f': pass boxes="{form.name}"' + ", normalized=True" * form.normalized
    some_labels = (name for row in sample for name in row.tokens[0 if is_first else 4 :: 5])
    labels = Labels(are_numbers(some_labels), classes)
    for number, line in table.rows():
        try:
            row = _row(table, columns, number, line)
            table.require_path(number, line, row.path, records.root, _EXPECTED)
            if row.tokens and row.has_label != labelled:
                expected = _EXPECTED if labelled else "a path and four numbers, with no label"
                raise line_error(file, number, expected, line)
            if (angle := as_number(row.angle or "0")) != 0 and options.angles != "ignore":
                if angle is None:
                    raise line_error(file, number, "a number as the angle", line, ANGLE_ADVICE)
                if options.angles is None:
                    raise bad_input(file, number, f"this box has an angle of {angle:g}. {ANGLE_ADVICE}")
            found = []
            for start in range(0, len(row.tokens), 5):
                tokens = row.tokens[start : start + 5]
                name = tokens.pop(0 if is_first else 4)
                if not all(map(is_number, tokens)):
                    raise line_error(file, number, _EXPECTED, line)
                if any(map(_GROUPED.fullmatch, tokens)):
                    raise line_error(file, number, "no thousands separators", line, "Write 1200, or 1.2.")
                numbers = [as_number(token) or 0.0 for token in tokens]
                found.append((numbers, labels.number_of(name, file, number, line, _EXPECTED)))
        except BadInput as error:
            is_an_image = paths.has_suffix(path := table.path_in(line), IMAGE_SUFFIXES)
            refuse(error.of_record(records.listed_image(path, number)) if is_an_image else error)
            continue
        size = _size(table.named(number, line), sides) if sides else (0, 0)
        index = records.listed_image(row.path, number, size)
        for numbers, value in found:
            collector.add(index, numbers, value, number, row.flags, in_degrees(angle or 0, options.angles))
    records.classes = labels.settle(collector.labels)
    return collector


def _size(fields: dict[str, str], sides: tuple[str, ...]) -> tuple[int, int]:
    height, width = (as_integer(fields[side]) or 0 for side in sides)
    return (height, width) if 1 < min(height, width) <= max(height, width) < 1e9 else (0, 0)


def _row(table: Table, columns: tuple[str, ...], number: int, line: str) -> _Row:
    if columns:
        fields = table.named(number, line)
        numbers = _tokens(fields["box"]) if columns == ("box",) else [fields[name] for name in columns]
        if len(numbers) == 4 or not any(numbers) or len(table.columns) < table.width:
            crowd, difficult = (
                fields.get(name, "").lower() in ("1", "true") for name in ("crowd", "difficult")
            )
            if any(numbers) and len(numbers) != 4:
                raise line_error(table.file, number, _EXPECTED, line)
            tokens = [fields.get("label", "0"), *numbers] if any(numbers) else []
            return _Row(
                fields["path"], tokens, True, (crowd, difficult), "label" in fields, fields.get("angle", "")
            )
    path, parts = table.split(line)
    # One number to a field leaves room for decimal commas.
    is_spread = len(parts) % 5 == 0 and sum(map(is_number, parts)) >= 4 * len(parts) // 5
    groups = [[part] if is_spread else _tokens(part) for part in parts if part]
    tokens = _joining_names([token for group in groups for token in group])
    shape = [len(group) for group in groups[:2]]
    if len(tokens) == 4 and all(map(is_number, tokens)) and sorted(shape) != [1, 3]:
        return _Row(path, ["0", *tokens], has_label=False)
    if len(tokens) % 5:
        raise line_error(table.file, number, _EXPECTED, line)
    if tokens and (shape == [1, 4] or (as_integer(tokens[4]) is None and is_number(tokens[4]))):
        return _Row(path, tokens, True)
    if tokens and (shape == [4, 1] or not all(map(is_number, tokens[:5]))):
        return _Row(path, tokens, not is_number(tokens[0]))
    return _Row(path, tokens, False if tokens and as_integer(tokens[0]) is None else None)


def _row_or_none(table: Table, columns: tuple[str, ...], number: int, line: str) -> _Row | None:
    try:
        return _row(table, columns, number, line)
    except BadInput:
        return None


def _tokens(field: str) -> list[str]:
    """A field's numbers, with a name at either end if it has one. A name alone keeps its blanks."""
    tokens = [token for token in _BETWEEN_NUMBERS.split(field) if token]
    return (
        tokens if not tokens or all(map(is_number, tokens)) or sum(map(is_number, tokens)) >= 4 else [field]
    )


def _joining_names(tokens: list[str]) -> list[str]:
    joined: list[str] = []
    for token in tokens:
        if joined and not is_number(token) and not is_number(joined[-1]):
            joined[-1] += f" {token}"
        else:
            joined.append(token)
    return joined


def _label_is_first(file: str, sample: list[_Row]) -> bool:
    votes = [row.label_is_first for row in sample if row.tokens and row.label_is_first is not None]
    if votes:
        return 2 * sum(votes) >= len(votes)
    # Five bare integers. Labels repeat more than coordinates do, and are smaller.
    first, last = ({as_number(t) or 0 for row in sample for t in row.tokens[at::5]} for at in (0, 4))
    if first and (len(last), max(last)) < (len(first), max(first)):
        raise bad_input(
            file, 0, 'each box is five numbers, and the label may be the last: pass label="last" or "first"'
        )
    return True
