"""WIDER FACE: an image's path, a count, and that many lines of boxes."""

from __future__ import annotations

import os

from headrace.collate.box_fields import FACE_ATTRIBUTES
from headrace.io import paths
from headrace.parsing.findings import BadInput, bad_input, line_error, refuse
from headrace.parsing.numbers import numbers_in
from headrace.parsing.table import IMAGE_SUFFIXES, Table
from headrace.pipeline import Pipeline
from headrace.sources.detection.collector import BadBoxes, Collector, Options
from headrace.sources.detection.forms import Form
from headrace.sources.detection.records import DetectionRecords
from headrace.sources.folders import find_root, folder_of, spread
from headrace.sources.labels import Classes, Labels, class_names
from headrace.sources.records import StrPath


@paths.remembering()
def wider(
    file: StrPath,
    root: StrPath | None = None,
    *,
    classes: Classes = None,
    bad_boxes: BadBoxes = "raise",
    upright_boxes: bool | None = None,
    encoding: str | None = None,
) -> Pipeline:
    """Faces from a WIDER FACE list, with their attributes. Those marked `invalid` are also `difficult`."""
    file = os.fspath(file)
    if paths.can_list(file) and paths.isdir(file):
        raise bad_input(
            file, 0, "is a folder: pass a list, such as wider_face_split/wider_face_val_bbx_gt.txt"
        )
    records = DetectionRecords("", file)
    records.classes = class_names(classes, encoding=encoding) or ("face",)
    label = Labels(False, records.classes).number_of("face", file, 0, "", "")
    boxes, table = (
        Collector(records, Form("xywh"), Options(bad_boxes, upright_boxes), FACE_ATTRIBUTES),
        Table(file, encoding, IMAGE_SUFFIXES, {}, ""),
    )
    rows: list[tuple[int, str]] = []
    for number, line in table.rows():
        if paths.has_suffix(path := table.split(line)[0], IMAGE_SUFFIXES):
            _add_image(boxes, file, rows, label)
            rows, line = [], path
        rows.append((number, line))
    _add_image(boxes, file, rows, label)
    split = next((name for name in ("train", "val", "test") if name in paths.basename(file)), "val")
    folders = [paths.join(folder_of(file), up, f"WIDER_{split}", "images") for up in ("", "..")]
    records.root = find_root(root, file, spread(records, 4000), folders)
    return boxes.finish(file)


def _add_image(boxes: Collector, file: str, rows: list[tuple[int, str]], label: int) -> None:
    if not rows:
        return
    (first, path), *rest = rows
    try:
        if not paths.has_suffix(path, IMAGE_SUFFIXES):
            raise line_error(file, first, "an image's path", path)
        # The test list has paths alone.
        count, faces = numbers_in(rest[0][1]) if rest else [0], [_face(file, *row) for row in rest[1:]]
        if not count or len(count) > 1:
            raise line_error(file, rest[0][0], "the number of faces", rest[0][1])
        if count == [0] and len(faces) == 1 and not any(faces[0][1]):
            faces = []  # an image without faces has one row of zeros
        if count != [len(faces)]:
            raise bad_input(
                file, rest[0][0], f"{path} should have {count[0]:g} faces, but {len(faces)} follow"
            )
    except BadInput as error:
        refuse(error)
        return
    index = boxes.records.add_image(path, first)
    for number, (x, y, width, height, *attributes) in faces:
        flags = [int(value) for value in attributes] or [0] * len(FACE_ATTRIBUTES)
        # The published lists mark a few lost faces with a negative size.
        size = max(width, 0), max(height, 0)
        boxes.add(index, (x, y, *size), label, number, (0, flags[FACE_ATTRIBUTES.index("invalid")], *flags))


def _face(file: str, number: int, line: str) -> tuple[int, list[float]]:
    found = numbers_in(line) or []
    if len(found) not in (4, 4 + len(FACE_ATTRIBUTES)) or not all(0 <= value <= 255 for value in found[4:]):
        raise line_error(file, number, "x, y, width, height and six attributes", line)
    return number, found
