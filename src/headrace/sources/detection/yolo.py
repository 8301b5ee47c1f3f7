"""YOLO: a text file for each image, of boxes or polygons as shares of its size."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from headrace.plan.pipeline import Pipeline
from headrace.sources.detection.collector import BadBoxes, Collector
from headrace.sources.detection.forms import Form
from headrace.sources.detection.records import DetectionRecords
from headrace.sources.detection.yolo_config import Config, config_in
from headrace.sources.detection.yolo_rows import key_point_shape, read_boxes
from headrace.sources.folders import Listing, find_root, folder_of
from headrace.sources.labels import Classes, class_names
from headrace.sources.records import StrPath
from headrace.text import findings
from headrace.text.findings import Finding, bad_input, line_error, refuse
from headrace.text.table import IMAGE_SUFFIXES, Table

# CVAT's lists start in a folder that its export lacks.
CVAT_PREFIX = "data/"
_NO_LABELS = ("classes.txt", "label_list.txt")


def yolo(
    path: StrPath,
    split: str | None = None,
    root: StrPath | None = None,
    *,
    labels: str = "labels",
    kpt_shape: Sequence[int] | None = None,
    classes: Classes = None,
    bad_boxes: BadBoxes = "raise",
    upright_boxes: bool | None = None,
    encoding: str | None = None,
) -> Pipeline:
    """Boxes from a YOLO set: its YAML file, its folder, or a list of its images.

    `split` is "train" by default if there is a YAML file. An image's boxes are beside it, or at its path
    with `labels` for "images". An image without such a file has none. `kpt_shape` is as in a pose
    set's YAML file, or () for polygons.
    """
    path = os.fspath(path)
    file = config_in(path)
    config = Config(file, encoding) if file else None
    if config:
        places, names = config.places(split or "train", root), config.names
        kpt_shape = config.kpt_shape if kpt_shape is None else kpt_shape
    else:
        places, names = [_split_in(path, split) if split else path], ()
    listed = places[0] if len(places) == 1 and os.path.isfile(places[0]) else None
    records = DetectionRecords("", listed)
    for place in places:
        for line, image in _images_in(place, None if config else root, encoding, records):
            records.add_image(image, line, annotation=label_file(image, labels))
    folders = [os.path.dirname(records.annotation_files[0])] if records else []
    own = path if os.path.isdir(path) else folder_of(path)
    records.classes = names if names and classes is None else class_names(classes, own, *folders)
    boxes = Collector(records, Form("cxcywh", normalized=True), bad_boxes)
    shape = key_point_shape(kpt_shape, records, path, encoding)
    unlabelled = [index for index in range(len(records)) if not read_boxes(boxes, index, shape, encoding)]
    _report_unlabelled(records, unlabelled, path)
    records.read_info |= {"unlabelled_images": len(unlabelled)} | ({"kpt_shape": shape} if shape else {})
    if not listed:
        _remark_on_strays(records, path)
    # YOLO's own tools show and load images upright.
    return boxes.finish(path, True if upright_boxes is None else upright_boxes)


def _report_unlabelled(records: DetectionRecords, unlabelled: list[int], name: str) -> None:
    present = (index for index in unlabelled if os.path.isfile(records.path_of(index)))
    if records and len(unlabelled) == len(records):
        if (first := next(present, None)) is None:
            problem = f"none of its images exists. The first would be {records.path_of(0)}"
            raise bad_input(name, 0, f"{problem}. If the paths start elsewhere, pass root=.")
        raise bad_input(
            name, 0, f"no image has a label file. The first would be {records.annotation_of(first)}"
        )
    for index in present if findings.is_collecting() else ():
        text = f"{records.path_of(index)} has no label file, and so no boxes"
        findings.remark(Finding("unlabelled image", *records.place_of(index), text, index))


def _split_in(folder: str, split: str) -> str:
    tried = [
        os.path.join(folder, name) for name in (f"images/{split}", f"{split}/images", split, f"{split}.txt")
    ]
    if not (place := next(filter(os.path.exists, tried), None)):
        raise bad_input(folder, 0, f"has no split {split!r}: there is no {tried[0]}")
    return place


def _images_in(
    place: str, root: StrPath | None, encoding: str | None, records: DetectionRecords
) -> Iterator[tuple[int, str]]:
    """Absolute paths, with their lines. `records.root` is set to where a list's own paths start."""
    if os.path.isdir(place):
        folder = os.path.abspath(place)
        folder = os.path.join(folder, "images") if os.path.isdir(os.path.join(folder, "images")) else folder
        yield from ((0, os.path.join(folder, name)) for name in Listing(folder, IMAGE_SUFFIXES).walk())
        return
    table = Table(place, encoding, IMAGE_SUFFIXES, {}, "")
    some = [table.split(line)[0].replace("\\", "/") for _, line in table.sample[:20]]
    for surplus in ("", CVAT_PREFIX, ""):  # the last stands if no image is found
        paths = [image.removeprefix(surplus) for image in some]
        start = records.root = find_root(root, place, paths)
        if any(os.path.isfile(os.path.join(start, image)) for image in paths):
            break
    for number, line in table.rows():
        image, others = table.split(line)
        if any(others) or not image.lower().endswith(IMAGE_SUFFIXES):
            refuse(line_error(place, number, "an image's path alone", line))
        else:
            yield (
                number,
                os.path.normpath(os.path.join(start, image.replace("\\", "/").removeprefix(surplus))),
            )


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
