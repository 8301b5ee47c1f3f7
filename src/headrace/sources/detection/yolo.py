"""YOLO: a text file for each image, of boxes or polygons as shares of its size."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from headrace.plan.pipeline import Pipeline
from headrace.sources.detection.collector import BadBoxes, Collector
from headrace.sources.detection.forms import Form
from headrace.sources.detection.records import DetectionRecords
from headrace.sources.folders import Listing, find_root, folder_of
from headrace.sources.labels import Classes, Labels, class_names
from headrace.sources.records import StrPath
from headrace.text import findings
from headrace.text.findings import BadInput, Finding, bad_input, line_error, refuse
from headrace.text.numbers import numbers_in
from headrace.text.reader import read_lines, read_text
from headrace.text.table import IMAGE_SUFFIXES, Table

_NO_LABELS = ("classes.txt", "label_list.txt")
_EXPECTED = "a class, then centre x, centre y, width and height, or a polygon's points"


def yolo(
    path: StrPath,
    split: str | None = None,
    root: StrPath | None = None,
    *,
    labels: str = "labels",
    classes: Classes = None,
    bad_boxes: BadBoxes = "raise",
    encoding: str | None = None,
) -> Pipeline:
    """Boxes from a YOLO set: its YAML file, its folder, or a list of its images.

    `split` is "train" by default if there is a YAML file. An image's boxes are beside it, or at its path
    with `labels` for "images". An image without such a file has none.
    """
    path = os.fspath(path)
    config = _config_in(path)
    if config:
        places, names = _read_config(config, split or "train", root, encoding)
    else:
        places, names = [_split_in(path, split) if split else path], ()
    listed = places[0] if len(places) == 1 and os.path.isfile(places[0]) else None
    records = DetectionRecords("", listed)
    records.upright = True  # as YOLO's own tools show and load images
    for place in places:
        for line, image in _images_in(place, None if config else root, encoding):
            records.add_image(image, line, annotation=label_file(image, labels))
    folders = [os.path.dirname(records.annotation_files[0])] if records else []
    own = path if os.path.isdir(path) else folder_of(path)
    records.classes = names if names and classes is None else class_names(classes, own, *folders)
    boxes = Collector(records, Form("cxcywh", normalized=True), bad_boxes)
    unlabelled = sum(not _read_boxes(boxes, index, encoding) for index in range(len(records)))
    if records and unlabelled == len(records):
        raise bad_input(path, 0, f"no image has a label file. The first would be {records.annotation_of(0)}")
    records.read_info["unlabelled_images"] = unlabelled
    if not listed:
        _remark_on_strays(records, path)
    return boxes.finish(path)


def _read_boxes(boxes: Collector, index: int, encoding: str | None) -> bool:
    file, labels = boxes.records.annotation_of(index), Labels(True, boxes.records.classes)
    if not os.path.isfile(file):
        return False
    try:
        lines = list(read_lines(file, encoding))
    except BadInput as error:
        refuse(error.of_record(index))
        return True
    for number, line in lines:
        if line.startswith("#") or not line.strip(",;"):
            continue
        try:
            found = numbers_in(line) or ()
            # A sixth number is a score. More are a polygon, if they pair up.
            if len(found) < 5 or found[0] < 0 or (len(found) > 6 and len(found) % 2 == 0):
                raise line_error(file, number, _EXPECTED, line)
            label = labels.number_of(repr(found[0]), file, number, line, _EXPECTED)
            if (
                len(found) > 6
                and (len(found) - 5) % 3 == 0
                and set(found[7::3]) <= {0, 1, 2}
                and 2 in found[7::3]
            ):
                found = found[:5]  # key points follow the box
        except BadInput as error:
            refuse(error.of_record(index))
        else:
            boxes.add(
                index, found[1:5] if len(found) < 7 else _around(found[1::2], found[2::2]), label, number
            )
    return True


def _around(xs: Any, ys: Any) -> list[float]:
    return [(min(xs) + max(xs)) / 2, (min(ys) + max(ys)) / 2, max(xs) - min(xs), max(ys) - min(ys)]


def _config_in(path: str) -> str | None:
    if not os.path.isdir(path):
        return path if path.lower().endswith((".yaml", ".yml")) else None
    found = Listing(path, (".yaml", ".yml")).entries()[0]
    if len(found) > 1:
        raise bad_input(path, 0, f"has several YAML files ({', '.join(found)}): pass the one that is meant")
    return os.path.join(path, found[0]) if found else None


def _read_config(
    file: str, split: str, root: StrPath | None, encoding: str | None
) -> tuple[list[str], tuple[str, ...]]:
    import yaml

    try:
        # The base loader makes only text, so a class called "no" or "007" keeps its name.
        config = yaml.load(read_text(file, encoding, 1 << 22), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        line = getattr(getattr(error, "problem_mark", None), "line", -1) + 1
        raise bad_input(file, line, f"is no YAML: {getattr(error, 'problem', error)}") from None
    if not isinstance(config, dict) or not config.get(split):
        known = [key for key in ("train", "val", "test") if isinstance(config, dict) and config.get(key)]
        raise bad_input(file, 0, f"has no split {split!r}, but {known or 'none at all'}")
    names = config.get("names") or []
    if isinstance(names, dict):
        names = [names.get(str(label)) for label in range(len(names))]
    entries = config[split] if isinstance(config[split], list) else [config[split]]
    if not isinstance(names, list) or not all(
        isinstance(x, str) for x in (*names, *entries, config.get("path", ""))
    ):
        raise bad_input(file, 0, "expected paths, and 'names' as a list or numbered from 0 without gaps")
    own = folder_of(file)
    starts = (
        [os.fspath(root)] if root else [os.path.join(own, config.get("path", "").replace("\\", "/")), own]
    )
    places = []
    for entry in (entry.replace("\\", "/") for entry in entries):
        # Some exporters put a "../" too many.
        tried = [os.path.join(start, name) for name in (entry, entry.removeprefix("../")) for start in starts]
        if not (place := next(filter(os.path.exists, tried), None)):
            raise bad_input(
                file, 0, f"{split!r} is {tried[0]}, which does not exist. Pass root= if it moved."
            )
        places.append(place)
    return places, tuple(names)


def _split_in(folder: str, split: str) -> str:
    tried = [
        os.path.join(folder, name) for name in (f"images/{split}", f"{split}/images", split, f"{split}.txt")
    ]
    if not (place := next(filter(os.path.exists, tried), None)):
        raise bad_input(folder, 0, f"has no split {split!r}: there is no {tried[0]}")
    return place


def _images_in(place: str, root: StrPath | None, encoding: str | None) -> Iterator[tuple[int, str]]:
    if os.path.isdir(place):
        folder = os.path.abspath(place)
        folder = os.path.join(folder, "images") if os.path.isdir(os.path.join(folder, "images")) else folder
        yield from ((0, os.path.join(folder, name)) for name in Listing(folder, IMAGE_SUFFIXES).walk())
        return
    table = Table(place, encoding, IMAGE_SUFFIXES, {}, "")
    start = find_root(root, place, (table.split(line)[0] for _, line in table.sample[:20]))
    for number, line in table.rows():
        image, others = table.split(line)
        if any(others) or not image.lower().endswith(IMAGE_SUFFIXES):
            refuse(line_error(place, number, "an image's path alone", line))
        else:
            yield number, os.path.normpath(os.path.join(start, image.replace("\\", "/")))


def label_file(image: str, labels: str) -> str:
    beside = os.path.splitext(image)[0] + ".txt"
    parts = list(Path(beside).parts)
    places = [i for i, part in enumerate(parts[:-1]) if part in ("images", "JPEGImages")]
    if not places:
        return beside
    parts[places[-1]] = labels
    apart = os.path.join(*parts)
    return beside if not os.path.isfile(apart) and os.path.isfile(beside) else apart


def _remark_on_strays(records: DetectionRecords, name: str) -> None:
    used = {records.annotation_of(index) for index in range(len(records))}
    strays = [
        file
        for folder in sorted(filter(os.path.isdir, set(map(os.path.dirname, used))))
        for text in Listing(folder, [".txt"]).entries()[0]
        if text not in _NO_LABELS and (file := os.path.join(folder, text)) not in used
    ]
    for file in strays:
        findings.remark(Finding("stray labels", file, 0, "no image belongs to this label file"))
    if strays:
        findings.warn(f"{name}: {len(strays):,} label file(s) have no image, such as {strays[0]}")
