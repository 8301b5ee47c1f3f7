"""YOLO: a text file for each image, of boxes or polygons as shares of its size."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial

from headrace.io import paths
from headrace.parsing.findings import bad_input, line_error, refuse
from headrace.parsing.table import IMAGE_SUFFIXES, Table
from headrace.pipeline import Pipeline
from headrace.sources.detection.collector import BadBoxes, Collector, Options
from headrace.sources.detection.forms import Angles, Form
from headrace.sources.detection.layout import (
    IMAGES,
    counterpart,
    holds,
    subfolder,
)
from headrace.sources.detection.records import DetectionRecords
from headrace.sources.detection.yolo_config import Config, config_in
from headrace.sources.detection.yolo_rows import key_point_shape, read_boxes
from headrace.sources.detection.yolo_shapes import settle_shapes
from headrace.sources.detection.yolo_unpaired import report_strays, report_unlabelled
from headrace.sources.folders import Listing, find_root
from headrace.sources.guesses import first_found, first_holding
from headrace.sources.labels import Classes, beside, class_names
from headrace.sources.records import StrPath
from headrace.sources.splits import number_as_in_training, require_one_split, split_folder

# CVAT's lists start in a folder that its export lacks.
CVAT_PREFIX = "data/"
_IMAGES_AT_ONCE = 10_000


@paths.remembering()
def yolo(
    path: StrPath,
    split: str | None = None,
    root: StrPath | None = None,
    *,
    masks: bool = False,
    keypoints: bool = False,
    labels: str = "labels",
    kpt_shape: Sequence[int] | None = None,
    flip_idx: Sequence[int] | None = None,
    classes: Classes = None,
    bad_boxes: BadBoxes = "raise",
    upright_boxes: bool | None = None,
    angles: Angles = None,
    encoding: str | None = None,
) -> Pipeline:
    """Boxes from a YOLO set: its YAML file, its folder, or a list of its images.

    `split` is "train" by default if there is a YAML file. An image's boxes are beside it, or at its path
    with `labels` for "images". An image without such a file has none. `masks` adds the rows'
    polygons, and `keypoints` their key points. `kpt_shape` and `flip_idx` are as in a pose set's YAML file,
    and a `kpt_shape` of () stands for polygons.
    """
    path = os.fspath(path)
    # YOLO's own tools show and load images upright.
    upright = True if upright_boxes is None else upright_boxes
    options = Options(bad_boxes, upright, angles=angles, masks=masks, keypoints=keypoints)
    file = config_in(path, encoding)
    config = Config(file, encoding) if file else None
    if config:
        places, root = config.places(split or "train", root), None
        kpt_shape = config.kpt_shape if kpt_shape is None else kpt_shape
    else:
        place, labels = _place_of(path, split, labels)
        places = [place]
    listed = places[0] if len(places) == 1 and paths.isfile(places[0]) else None
    records = DetectionRecords("", listed)
    for place in places:
        found = _images_in(place, root, encoding, records)
        while some := list(itertools.islice(found, _IMAGES_AT_ONCE)):
            for (line, image), label_file in zip(
                some, label_files((i for _, i in some), labels), strict=True
            ):
                records.add_image(image, line, annotation=label_file)
    if config and config.names and classes is None:
        records.classes = config.names
    else:
        records.classes = _classes_near(
            path, records.annotation_files[0] if records else None, classes, encoding
        )
    boxes = Collector(records, Form("cxcywh", normalized=True), options)
    shape = key_point_shape(kpt_shape, records, path, encoding)
    unlabelled = [index for index in range(len(records)) if not read_boxes(boxes, index, shape, encoding)]
    settle_shapes(boxes, shape, flip_idx, config, path)
    report_strays(records, unlabelled, path)
    report_unlabelled(records, unlabelled, path)
    records.read_info |= {"unlabelled_images": len(unlabelled)} | ({"kpt_shape": shape} if shape else {})

    def classes_of(training: str) -> tuple[str, ...]:
        if file := config_in(training, encoding):
            return Config(file, encoding).names
        images = (image for _, image in _images_in(training, root, encoding, DetectionRecords("")))
        first = next(iter(label_files(itertools.islice(images, 1), labels)), None)
        return _classes_near(path if split else training, first, None, encoding)

    if classes is None:
        place = file if config and config.names and file else places[0]
        records.classes = number_as_in_training(place, records.classes, boxes.labels, classes_of)
    return boxes.finish(path)


def _classes_near(
    path: str, label_file: str | None, classes: Classes, encoding: str | None
) -> tuple[str, ...]:
    own = [path] if paths.isdir(path) else beside(path)
    return class_names(classes, *own, *([paths.dirname(label_file)] if label_file else []), encoding=encoding)


def _place_of(path: str, split: str | None, labels: str) -> tuple[str, str]:
    """The folder or list of images, and the name of the labels' folder, which `path` itself may be."""
    if paths.can_list(path) and paths.isdir(path):
        folder = paths.abspath(path)
        if not holds(folder, IMAGE_SUFFIXES) and (found := counterpart(folder, IMAGES)):
            is_beside = found[0] == paths.dirname(folder)
            if is_beside or paths.basename(found[1]) == paths.basename(folder):
                path, labels = found[1], paths.basename(folder if is_beside else paths.dirname(folder))
        if not split:
            require_one_split(subfolder(path, ["images"]))
    return _split_in(path, split) if split else path, labels


def _split_in(folder: str, split: str) -> str:
    tried = [
        paths.join(folder, name) for name in (f"images/{split}", f"{split}/images", split, f"{split}.txt")
    ]
    place = first_found(tried, paths.exists)
    if not place and paths.can_list(folder) and paths.isdir(folder):
        place = split_folder(subfolder(folder, ["images"]), split)
    if not place:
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
