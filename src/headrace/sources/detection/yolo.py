"""YOLO: a text file for each image, of boxes or polygons as shares of its size."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial

from headrace.files import paths
from headrace.plan.pipeline import Pipeline
from headrace.sources.detection.collector import BadBoxes, Collector
from headrace.sources.detection.forms import Form
from headrace.sources.detection.records import DetectionRecords
from headrace.sources.detection.yolo_config import Config, config_in
from headrace.sources.detection.yolo_rows import key_point_shape, read_boxes
from headrace.sources.folders import Listing, find_root
from headrace.sources.guesses import first_found, first_holding
from headrace.sources.labels import Classes, beside, class_names
from headrace.sources.records import StrPath
from headrace.text import findings
from headrace.text.findings import Finding, bad_input, line_error, refuse
from headrace.text.table import IMAGE_SUFFIXES, Table

# CVAT's lists start in a folder that its export lacks.
CVAT_PREFIX = "data/"
_IMAGES_AT_ONCE = 10_000
_NO_LABELS = ("classes.txt", "label_list.txt")


@paths.remembering()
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
    listed = places[0] if len(places) == 1 and paths.isfile(places[0]) else None
    records = DetectionRecords("", listed)
    for place in places:
        found = _images_in(place, None if config else root, encoding, records)
        while some := list(itertools.islice(found, _IMAGES_AT_ONCE)):
            for (line, image), label_file in zip(
                some, label_files((i for _, i in some), labels), strict=True
            ):
                records.add_image(image, line, annotation=label_file)
    folders = [paths.dirname(records.annotation_files[0])] if records else []
    own = [path] if paths.isdir(path) else beside(path)
    records.classes = names if names and classes is None else class_names(classes, *own, *folders)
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
    present = itertools.compress(unlabelled, paths.are_files(map(records.path_of, unlabelled)))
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
        paths.join(folder, name) for name in (f"images/{split}", f"{split}/images", split, f"{split}.txt")
    ]
    if not (place := first_found(tried, paths.exists)):
        raise bad_input(folder, 0, f"has no split {split!r}: there is no {tried[0]}")
    return place


def _images_in(
    place: str, root: StrPath | None, encoding: str | None, records: DetectionRecords
) -> Iterator[tuple[int, str]]:
    """Absolute paths, with their lines. `records.root` is set to where a list's own paths start."""
    if paths.isdir(place):
        folder = paths.abspath(place)
        if paths.can_list(folder) and paths.isdir(paths.join(folder, "images")):
            folder = paths.join(folder, "images")
        yield from ((0, paths.join(folder, name)) for name in Listing(folder, IMAGE_SUFFIXES).walk())
        return
    table = Table(place, encoding, IMAGE_SUFFIXES, {}, "")
    some = [table.split(line)[0].replace("\\", "/") for _, line in table.sample[:20]]
    has_prefix = any(image.startswith(CVAT_PREFIX) for image in some)
    shorter = [image.removeprefix(CVAT_PREFIX) for image in some]
    is_surplus = has_prefix and not _can_find(root, place, some) and _can_find(root, place, shorter)
    surplus = CVAT_PREFIX if is_surplus else ""
    start = records.root = find_root(root, place, shorter if is_surplus else some)
    for number, line in table.rows():
        image, others = table.split(line)
        if any(others) or not paths.has_suffix(image, IMAGE_SUFFIXES):
            refuse(line_error(place, number, "an image's path alone", line))
        else:
            yield number, paths.abspath(paths.join(start, image.replace("\\", "/").removeprefix(surplus)))


def _can_find(root: StrPath | None, file: str, images: list[str]) -> bool:
    try:
        return first_holding([find_root(root, file, images)], images) is not None
    except PermissionError:
        return False  # it is raised again, unless the other spelling is right


def label_files(images: Iterable[str], labels: str) -> list[str]:
    """Each image's, whether or not it exists. Remote ones are fetched."""
    next_to = [paths.with_suffix(image, ".txt") for image in images]
    folder_for = cache(partial(_label_folder, labels))
    apart = [
        paths.join(folder, paths.basename(file)) if (folder := folder_for(paths.dirname(file))) else file
        for file in next_to
    ]
    paths.fetch_ahead(apart)
    lacking = [i for i, file in enumerate(apart) if file != next_to[i] and not paths.isfile(file)]
    paths.fetch_ahead(next_to[i] for i in lacking)
    for i in lacking:
        if paths.isfile(next_to[i]):
            apart[i] = next_to[i]
    return apart


def _label_folder(labels: str, folder: str) -> str | None:
    """With `labels` for the last "images" in it."""
    below: list[str] = []
    while (name := paths.basename(folder)) not in ("images", "JPEGImages", ""):
        folder, below = paths.dirname(folder), [name, *below]
    return paths.join(paths.dirname(folder), labels, *below) if name else None


def _remark_on_strays(records: DetectionRecords, name: str) -> None:
    used = {records.annotation_of(index) for index in range(len(records))}
    folders = sorted(filter(paths.can_list, set(map(paths.dirname, used))))
    paths.list_ahead(folders)
    strays = [
        file
        for folder in filter(paths.isdir, folders)
        for text in Listing(folder, [".txt"]).entries()[0]
        if text not in _NO_LABELS and (file := paths.join(folder, text)) not in used
    ]
    for file in strays:
        findings.remark(Finding("stray labels", file, 0, "no image belongs to this label file"))
    if strays:
        findings.warn(f"{name}: {len(strays):,} label file(s) have no image, such as {strays[0]}")
