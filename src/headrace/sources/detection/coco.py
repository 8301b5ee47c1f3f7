"""COCO: one JSON file of images, annotations and categories."""

from __future__ import annotations

import contextlib
import os
import re
from array import array
from typing import Any

import numpy as np

from headrace.files import paths
from headrace.plan.pipeline import Pipeline
from headrace.sources.detection.collector import BadBoxes, Collector
from headrace.sources.detection.forms import Form
from headrace.sources.detection.records import DetectionRecords
from headrace.sources.folders import find_root, folder_of, spread
from headrace.sources.records import StrPath
from headrace.text.findings import BadInput, bad_input, excerpt, is_collecting, refuse
from headrace.text.json_file import JsonReader
from headrace.text.numbers import as_integer

Id = int | str
MALFORMED = KeyError, TypeError, ValueError, OverflowError


@paths.remembering()
def coco(
    file: StrPath,
    root: StrPath | None = None,
    *,
    bad_boxes: BadBoxes = "raise",
    upright_boxes: bool | None = None,
    encoding: str | None = None,
) -> Pipeline:
    """Boxes from a COCO JSON file, whose images are in `root`.

    Labels count the categories from 0 in the order of their ids, which are in `.info["category_ids"]`.
    """
    file = os.fspath(file)
    if paths.can_list(file) and paths.isdir(file):
        raise bad_input(file, 0, "is a folder: pass the JSON file, such as annotations/instances_train.json")
    reader, document = _Reader(file, bad_boxes), JsonReader(file, encoding)
    if document.peek() == "[":
        raise bad_input(file, 0, "is a list, as results are. Annotations are an object that has 'images'.")
    parts = {"images": reader.image, "annotations": reader.annotation, "categories": reader.category}
    for key in document.keys():  # noqa: SIM118
        if key not in parts or document.peek() == "n":
            document.skip()
            continue
        for position, (line, entry) in enumerate(document.elements()):
            try:
                parts[key](entry, line)
            except MALFORMED as error:
                lacks = f"lacks {error}" if isinstance(error, KeyError) else f"is malformed ({error})"
                fault = bad_input(file, line, f"{key}[{position}] {lacks}: {excerpt(repr(entry), 200)}")
                if key == "annotations" and is_collecting():
                    reader.faulty_annotations.append((fault, entry))
                else:
                    refuse(fault)
    document.require_end()
    return reader.finish(root, upright_boxes)


class _Reader:
    """The three lists come in any order, so boxes refer to ids until the end."""

    def __init__(self, file: str, bad_boxes: BadBoxes) -> None:
        self._file = file
        self._records = DetectionRecords("", file)
        self._boxes = Collector(self._records, Form("xywh"), bad_boxes)
        self._drops = bad_boxes == "drop"
        self.faulty_annotations: list[tuple[BadInput, Any]] = []
        self._images: dict[Id, int] = {}
        self._categories: dict[Id, str] = {}
        self._wanted_images: dict[Id, int] = {}
        self._wanted_categories: dict[Id, int] = {}

    def image(self, entry: Any, line: int) -> None:
        if (key := as_id(entry["id"])) in self._images:
            raise ValueError("its id is used twice")
        name = entry["file_name"]
        height, width = (int(float(entry.get(side) or 0)) for side in ("height", "width"))
        if not isinstance(name, str) or not name or max(abs(height), abs(width)) > 1e9:
            raise ValueError("file_name must be a path, and the size a number of pixels")
        self._images[key] = self._records.add_image(name, line, (height, width))

    def category(self, entry: Any, line: int) -> None:
        key = as_id(entry["id"])
        name = str(entry.get("name", key))
        if self._categories.setdefault(key, name) != name:
            raise ValueError("its id is used twice")

    def annotation(self, entry: Any, line: int) -> None:
        if self._drops and entry["bbox"] in ([], None):
            entry = entry | {"bbox": [0, 0, 0, 0]}  # left out, and counted as empty
        image, category, numbers, flags = parse_annotation(entry)
        owner = self._wanted_images.setdefault(image, len(self._wanted_images))
        label = self._wanted_categories.setdefault(category, len(self._wanted_categories))
        self._boxes.add(owner, numbers, label, line, flags)

    def finish(self, root: StrPath | None, upright: bool | None) -> Pipeline:
        records = self._records
        for fault, entry in self.faulty_annotations:
            with contextlib.suppress(*MALFORMED):
                fault = fault.of_record(self._images[as_id(entry["image_id"])])
            refuse(fault)
        category_ids = sorted(self._categories, key=lambda key: (isinstance(key, str), key))
        labels = {key: label for label, key in enumerate(category_ids)}
        self._resolve(self._boxes.owners, self._wanted_images, self._images, "image_id", "images")
        self._resolve(self._boxes.labels, self._wanted_categories, labels, "category_id", "categories")
        self._boxes.forget_unresolved()
        records.classes = tuple(self._categories[key] for key in category_ids)
        records.read_info["category_ids"] = tuple(category_ids)
        if all(isinstance(key, int) for key in self._images):
            records.ids = array("q", map(int, self._images))
        else:
            for key in self._images:
                records.ids.append(str(key))  # type: ignore[arg-type]
        records.root = find_root(root, self._file, spread(records), _image_folders(self._file))
        return self._boxes.finish(self._file, upright)

    def _resolve(
        self, column: array[int], wanted: dict[Id, int], known: dict[Id, int], field: str, part: str
    ) -> None:
        numbers = np.frombuffer(column, np.int64)
        keys, resolved = list(wanted), np.array([known.get(key, -1) for key in wanted], np.int64)[numbers]
        seen = set()
        for box in np.flatnonzero(resolved < 0).tolist():
            key, owner = keys[numbers[box]], self._boxes.owners[box] if part == "categories" else -1
            if (key, owner) not in seen:
                seen.add((key, owner))
                problem = f"an annotation has {field} {key!r}, which {part!r} lacks"
                error = bad_input(self._file, self._boxes.lines[box], problem)
                refuse(error if owner < 0 else error.of_record(owner))
        numbers[:] = resolved


def parse_annotation(entry: Any) -> tuple[Id, Id, list[float], tuple[bool, bool]]:
    """Its image, its category, its box, and whether it is a crowd and to be ignored."""
    if not isinstance(box := entry["bbox"], list) or len(box) != 4:
        raise ValueError("bbox must be four numbers")
    flags = bool(int(entry.get("iscrowd") or 0)), bool(int(entry.get("ignore") or 0))
    return as_id(entry["image_id"]), as_id(entry["category_id"]), list(map(float, box)), flags


def as_id(value: Any) -> Id:
    """Converters write one id as 7 here and as "7" or 7.0 there."""
    if type(value) is int and abs(value) < 1 << 63:
        return value
    if not isinstance(value, (str, int, float)):
        raise TypeError(f"{value!r} is no id")
    number = as_integer(str(value))
    return number if number is not None and str(value).removesuffix(".0") == str(number) else str(value)


def _image_folders(file: str) -> list[str]:
    split = re.split("[_-]", os.path.splitext(paths.basename(file))[0])[-1]
    names = split, paths.join("images", split), "images", "JPEGImages", "data"
    return [paths.join(folder_of(file), up, name) for up in ("", "..") for name in names]
