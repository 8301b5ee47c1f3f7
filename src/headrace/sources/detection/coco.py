"""COCO: one JSON file of images, annotations and categories."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
from array import array
from functools import partial
from typing import Any

import numpy as np

from headrace.io import paths
from headrace.parsing.findings import BadInput, bad_input, excerpt, is_collecting, refuse
from headrace.parsing.json_file import JsonReader
from headrace.parsing.numbers import as_integer, as_number
from headrace.parsing.reader import read_chunks
from headrace.pipeline import Pipeline
from headrace.sources.detection import coco_shapes
from headrace.sources.detection.collector import BadBoxes, Collector, Options
from headrace.sources.detection.forms import Angles, Form, in_degrees
from headrace.sources.detection.records import DetectionRecords
from headrace.sources.detection.sizes import WrongSize
from headrace.sources.folders import find_root, folder_of, spread
from headrace.sources.labels import Classes, Labels, class_names
from headrace.sources.records import StrPath
from headrace.sources.splits import number_as_in_training

Id = int | str
MALFORMED = KeyError, TypeError, ValueError, OverflowError
_CATEGORIES = re.compile(r'"categories"\s*:\s*(?=\[\s*\{)')
_MOST_PIECES = 256


@paths.remembering()
def coco(
    file: StrPath,
    root: StrPath | None = None,
    *,
    masks: bool = False,
    keypoints: bool = False,
    classes: Classes = None,
    bad_boxes: BadBoxes = "raise",
    upright_boxes: bool | None = None,
    wrong_size: WrongSize = "raise",
    angles: Angles = None,
    encoding: str | None = None,
) -> Pipeline:
    """Boxes from a COCO JSON file, whose images are in `root`.

    Labels follow `classes`, or else the training file beside this one, or else the order of the categories'
    ids. `.info["category_ids"]` has each label's id. `masks` and `keypoints` add those fields, with an
    entry for each box.
    """
    file = os.fspath(file)
    if paths.can_list(file) and paths.isdir(file):
        raise bad_input(file, 0, "is a folder: pass the JSON file, such as annotations/instances_train.json")
    reader = _Reader(file, Options(bad_boxes, upright_boxes, wrong_size, angles, masks, keypoints))
    document = JsonReader(file, encoding)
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
    return reader.finish(root, classes, encoding)


class _Reader:
    """The three lists come in any order, so boxes refer to ids until the end."""

    def __init__(self, file: str, options: Options) -> None:
        self._file = file
        self._records = DetectionRecords("", file)
        self._boxes = Collector(self._records, Form("xywh"), options)
        self._drops = options.bad_boxes == "drop"
        self.faulty_annotations: list[tuple[BadInput, Any]] = []
        self._images: dict[Id, int] = {}
        self._categories: dict[Id, str] = {}
        self._category_entries: dict[Id, Any] = {}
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
        self._category_entries[key] = entry

    def annotation(self, entry: Any, line: int) -> None:
        if self._drops and entry["bbox"] in ([], None):
            entry = entry | {"bbox": [0, 0, 0, 0]}  # left out, and counted as empty
        image, category, numbers, flags = parse_annotation(entry)
        owner = self._wanted_images.setdefault(image, len(self._wanted_images))
        label = self._wanted_categories.setdefault(category, len(self._wanted_categories))
        degrees = in_degrees(_rotation_of(entry, numbers), self._boxes.options.angles or "degrees")
        self._boxes.add(owner, numbers, label, line, flags, degrees)
        # The outline of a box that is still to be turned is only that box again.
        outline, points = None if degrees else entry.get("segmentation"), entry.get("keypoints")
        if outline:
            self._records.offers.add("masks")
        if points:
            self._records.offers.add("keypoints")
        if shapes := self._boxes.shapes:
            shapes.add_mask(partial(coco_shapes.add_mask, outline))
            shapes.add_points(partial(coco_shapes.add_points, points))

    def finish(self, root: StrPath | None, classes: Classes, encoding: str | None) -> Pipeline:
        records = self._records
        for fault, entry in self.faulty_annotations:
            with contextlib.suppress(*MALFORMED):
                fault = fault.of_record(self._images[as_id(entry["image_id"])])
            refuse(fault)
        self._settle_shapes()
        category_ids = _in_order(self._categories)
        labels = {key: label for label, key in enumerate(category_ids)}
        self._resolve(self._boxes.owners, self._wanted_images, self._images, "image_id", "images")
        self._resolve(self._boxes.labels, self._wanted_categories, labels, "category_id", "categories")
        self._boxes.forget_unresolved()
        records.classes = tuple(self._categories[key] for key in category_ids)
        records.read_info["category_ids"] = tuple(category_ids)
        self._renumber(classes, encoding)
        if all(isinstance(key, int) for key in self._images):
            records.ids = array("q", map(int, self._images))
        else:
            for key in self._images:
                records.ids.append(str(key))  # type: ignore[arg-type]
        records.root = find_root(root, self._file, spread(records), _image_folders(self._file))
        return self._boxes.finish(self._file)

    def _settle_shapes(self) -> None:
        boxes, records = self._boxes, self._records
        for option, field in (("masks", "segmentation"), ("keypoints", "keypoints")):
            if getattr(boxes.options, option) and boxes.labels and option not in records.offers:
                raise bad_input(
                    self._file, 0, f"none of its annotations has {field!r}. Leave out {option}=True."
                )
        if boxes.options.keypoints:
            records.read_info |= coco_shapes.name_points(
                boxes.shapes, self._category_entries, list(self._wanted_categories), boxes.labels
            )

    def _renumber(self, classes: Classes, encoding: str | None) -> None:
        records, own, theirs = self._records, self._records.classes, dict[Id, str]()

        def classes_of(training: str) -> list[str]:
            theirs.update(_categories_in(training, encoding))
            return [theirs[key] for key in _in_order(theirs)]

        if classes is None:
            records.classes = number_as_in_training(self._file, own, self._boxes.labels, classes_of)
        elif names := class_names(classes, encoding=encoding):
            view, given = np.frombuffer(self._boxes.labels, np.int64), Labels(False, names)
            used, places = np.unique(view, return_inverse=True)
            view[:] = np.array([given.number_of(own[n], self._file, 0, "", "a name") for n in used])[places]
            records.classes = names
        if records.classes != own:
            # Results are filed under this file's ids. A class that it lacks has training's, if that is free.
            ids = {name: key for key, name in theirs.items() if key not in self._categories}
            ids |= {name: key for key, name in self._categories.items()}
            records.read_info["category_ids"] = tuple(map(ids.get, records.classes))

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


def _rotation_of(entry: Any, box: list[float]) -> float:
    """CVAT's. If it exports a shape as an outline or a mask, the box is around the turned shape already."""
    attributes = entry.get("attributes")
    if not isinstance(attributes, dict) or not (angle := as_number(str(attributes.get("rotation", 0)))):
        return 0
    shape, (x, y, width, height) = entry.get("segmentation") or [], box
    if not isinstance(shape, list):
        return 0
    points = np.reshape([number for outline in shape for number in np.ravel(outline)], (-1, 1, 2))
    is_a_corner = (np.abs(points - [(x, y), (x + width, y + height)]) < 1).any(axis=1)
    return angle if is_a_corner.all() else 0


def _in_order(categories: dict[Id, str]) -> list[Id]:
    return sorted(categories, key=lambda key: (isinstance(key, str), key))


def _categories_in(file: str, encoding: str | None) -> dict[Id, str]:
    """They are searched for, since parsing the annotations before them takes many times as long."""
    pieces, text = (piece for _, piece in read_chunks(file, encoding)), ""
    while more := next(pieces, ""):
        text = text[-200:] + more
        if not (found := _CATEGORIES.search(text)):
            continue
        text = text[found.end() :]
        for more in itertools.islice(itertools.chain([""], pieces), _MOST_PIECES):
            text += more
            with contextlib.suppress(*MALFORMED, RecursionError):
                entries = json.JSONDecoder().raw_decode(text)[0]
                return {as_id(entry["id"]): str(entry.get("name", as_id(entry["id"]))) for entry in entries}
        raise bad_input(file, 0, "its categories are malformed")
    return {}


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
