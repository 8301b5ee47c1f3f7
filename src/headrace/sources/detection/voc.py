"""Pascal VOC: an XML file for each image."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Iterator
from functools import cache

from headrace.core.errors import printable
from headrace.io import paths
from headrace.parsing.findings import (
    BadInput,
    Finding,
    bad_input,
    is_collecting,
    line_error,
    refuse,
    remark,
    warn,
)
from headrace.parsing.numbers import as_number
from headrace.parsing.reader import read_lines
from headrace.parsing.table import IMAGE_SUFFIXES, Table
from headrace.parsing.xml_file import Element, read_xml
from headrace.pipeline import Pipeline
from headrace.sources.detection import voc_layout, voc_masks, voc_points
from headrace.sources.detection import voc_unlisted as unlisted
from headrace.sources.detection.collector import BadBoxes, Collector, Options
from headrace.sources.detection.forms import Angles, Form
from headrace.sources.detection.layout import IMAGES, holds, subfolder
from headrace.sources.detection.records import DetectionRecords
from headrace.sources.detection.sizes import WrongSize
from headrace.sources.detection.voc_layout import Layout
from headrace.sources.detection.voc_objects import box_of
from headrace.sources.folders import Listing, find_root, folders_above
from headrace.sources.labels import Classes, Labels, beside, class_names
from headrace.sources.records import StrPath
from headrace.sources.splits import number_as_in_training

_PAIRS_AT_ONCE = 2000
_HEADINGS = {"xml": ("(xml|annotation|anno|label)s?(file)?(path|name)?",)}


@paths.remembering()
def voc(
    path: StrPath,
    split: str | None = None,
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
    """Boxes from a VOC folder, one of its image sets, or a list of image and XML pairs.

    `split` names a set in ImageSets/Main, or a folder. `root` is the images' folder, or where a list's paths
    start. `masks` adds "mask" from SegmentationClass and "masks" from SegmentationObject, and looks for
    `split` in ImageSets/Segmentation first.
    """
    name = place = path = os.fspath(path)
    options = Options(bad_boxes, upright_boxes, wrong_size, angles, masks, keypoints)
    if split is not None and not paths.isdir(path):
        raise ValueError(f"split= picks an image set in a folder, but {printable(path)} is no folder")
    if masks:
        if split is not None and (image_set := voc_layout.segmentation_set(path, split)):
            path, split = image_set, None
        is_folder = paths.isdir(path)
        folder = paths.abspath(path) if is_folder else folders_above(path, 3)[-1]
        if not keypoints and voc_masks.has_no_boxes(folder):
            if split is not None:
                raise FileNotFoundError(f"{printable(path)} has no {split!r} in ImageSets/Segmentation")
            return voc_masks.without_boxes(folder, None if is_folder else path, root, classes, encoding)
    if layout := _layout_of(path, split, root, encoding):
        boxes, name = _from_folder(layout, root, classes, options, encoding), layout.image_set or path
        # Image sets share their folder's numbers, which only a listing can give.
        place = layout.annotations if paths.can_list(path) else name
    else:
        boxes = _from_pairs(path, root, classes, options, encoding)
    if keypoints and boxes.labels and "keypoints" not in boxes.records.offers:
        raise bad_input(name, 0, "none of its objects has points with <x> and <y>. Leave out keypoints=True.")
    if classes is None:
        records = boxes.records
        records.classes = number_as_in_training(
            place, records.classes, boxes.labels, lambda training: _classes_of(training, root, encoding)
        )
    return boxes.finish(name)


def _layout_of(path: str, split: str | None, root: StrPath | None, encoding: str | None) -> Layout | None:
    """A list of pairs has none."""
    if paths.isdir(path):
        return voc_layout.of_folder(path, split, encoding, root is not None)
    return (
        None
        if lists_pairs(path, encoding)
        else voc_layout.of_image_set(path, folders_above(path, 3), encoding)
    )


def _classes_of(training: str, root: StrPath | None, encoding: str | None) -> tuple[str, ...]:
    if paths.isdir(training) and not holds(training, [".xml"]):
        return ()
    if layout := _layout_of(training, None, root, encoding):
        return _class_file_of(layout, None, encoding) or _names_of(layout, encoding)
    return class_names(None, *beside(training), encoding=encoding) or (
        _from_pairs(training, root, (), Options(angles="ignore"), encoding).records.classes
    )


def _class_file_of(layout: Layout, classes: Classes, encoding: str | None) -> tuple[str, ...]:
    return class_names(classes, layout.folder, encoding=encoding)


def _names_of(layout: Layout, encoding: str | None) -> tuple[str, ...]:
    """Those in all of its XML files, so that every image set numbers them alike."""
    names = _names_in(layout.annotations, layout.files, encoding)
    if not layout.image_set or paths.can_list(layout.folder):
        return names
    files = unlisted.files_of_usual_sets(layout.annotations, layout.image_set, encoding)
    usual = _names_in(layout.annotations, files, encoding)
    if usual and (extra := set(names) - set(usual)):
        problem = (
            f"has the class {min(extra)!r}, which the usual image sets beside it lack, and HTTP lists no"
        )
        raise bad_input(layout.image_set, 0, f"{problem} others. To number all sets alike, pass classes=.")
    return usual or names


def _from_folder(
    layout: Layout, root: StrPath | None, classes: Classes, options: Options, encoding: str | None
) -> Collector:
    folder, annotations, files, images, listed = layout
    stated = _class_file_of(layout, classes, encoding)
    names = stated or (_names_of(layout, encoding) if listed else ())
    members = list(_members(listed, files, encoding)) if listed else [(0, file) for file in files]
    stems = [os.path.splitext(file)[0] for _, file in members]
    if root or paths.can_list(folder):
        images = paths.abspath(root or images or subfolder(folder, IMAGES))
    else:
        images = unlisted.find_images(folder, stems)
    records = DetectionRecords(images, listed)
    # Masks may have classes that no box has, so only a list of them tells how many there are.
    records.mask_classes = len(stated) + 1 if stated else 0
    reader = _Reader(records, names, options, encoding)
    if options.masks:
        picked = reader.look_for_masks(folder, stems, [line for line, _ in members])
        members, stems = [members[place] for place in picked], [stems[place] for place in picked]
    elif is_collecting() and paths.can_list(folder):
        reader.note_masks(folder, stems)
    reader.look_for_images(stems)
    paths.fetch_ahead(paths.join(annotations, file) for _, file in members)
    for (line, file), stem in zip(members, stems, strict=True):
        reader.add(paths.join(annotations, file), None, line, stem)
    if not listed and paths.can_list(images):
        reader.report_unlabelled(files, annotations)
    # Image sets share the names of their folder's key points, as they do its classes.
    others = (paths.join(annotations, file) for file in files) if options.keypoints and listed else ()
    return reader.settled(voc_points.names_in(others, encoding))


def lists_pairs(file: str, encoding: str | None) -> bool:
    return any(".xml" in line.lower() for _, line in itertools.islice(read_lines(file, encoding), 20))


def _from_pairs(
    file: str, root: StrPath | None, classes: Classes, options: Options, encoding: str | None
) -> Collector:
    if options.masks:
        advice = "Pass the VOC folder and split=, or a list of images and masks to hr.sources.mask_list."
        raise bad_input(file, 0, f"lists images and XML files, which name no masks. {advice}")
    table = Table(file, encoding, IMAGE_SUFFIXES, _HEADINGS, "xml")
    start = find_root(root, file, (table.path_in(line) for _, line in table.sample[:20]))
    names = class_names(classes, *beside(file), encoding=encoding)
    reader = _Reader(DetectionRecords(start, file), names, options, encoding)
    rows = table.rows()
    while some := list(itertools.islice(rows, _PAIRS_AT_ONCE)):
        pairs = [_pair_in(table, start, *row) for row in some]
        paths.fetch_ahead(pair[0] for pair in pairs if not isinstance(pair, BadInput))
        for pair in pairs:
            if isinstance(pair, BadInput):
                refuse(pair)
            else:
                reader.add(*pair)
    return reader.settled(set())


def _pair_in(table: Table, start: str, number: int, line: str) -> tuple[str, str, int] | BadInput:
    """The XML file, the image and the line. A fault is returned, to be reported in its turn."""
    try:
        fields = table.named(number, line)
    except BadInput as error:
        return error
    xml = fields.get("xml", "").rstrip(",;| ").strip("\"'").replace("\\", "/")
    if not fields["path"] or not paths.has_suffix(xml, ".xml"):
        return line_error(table.file, number, "an image's path and an XML file's", line)
    return paths.join(start, xml), fields["path"], number


class _Reader:
    def __init__(
        self, records: DetectionRecords, classes: tuple[str, ...], options: Options, encoding: str | None
    ) -> None:
        self._records = records
        self._boxes = Collector(records, Form("xyxy"), options)
        self._labels = Labels(False, classes)
        self._encoding = encoding
        self._images_in = cache(_images_by_stem)
        self._guessed: dict[str, str] | None = None
        self._masks: voc_masks.MaskFolders | None = None
        self._points: list[voc_points.Points] = []

    def look_for_masks(self, folder: str, stems: list[str], lines: list[int]) -> list[int]:
        """Returns the places of the images that have theirs."""
        self._masks = voc_masks.MaskFolders(folder, stems)
        if not self._masks.present:
            raise bad_input(
                folder, 0, "has no SegmentationClass or SegmentationObject. Leave out masks=True."
            )
        if not self._masks.instances.path:
            self._boxes.shapes.masks = None
        return self._masks.pick(stems, lines, self._records, folder)

    def note_masks(self, folder: str, stems: list[str]) -> None:
        """VOC's own detection sets have masks for a few of their images only."""
        masks = voc_masks.MaskFolders(folder, stems)
        if masks.present and 2 * sum(not masks.lacking(stem) for stem in stems) > len(stems):
            self._records.offers.add("masks")

    def look_for_images(self, stems: list[str]) -> None:
        root = self._records.root
        if paths.can_list(root):
            paths.list_ahead(paths.join(root, folder) for folder in set(map(os.path.dirname, stems)))
        else:
            self._guessed = unlisted.images_of(root, stems)

    def add(self, file: str, image: str | None, line: int, stem: str = "") -> None:
        records = self._records
        try:
            if not paths.isfile(file):
                raise bad_input(records.list_file or file, line, f"there is no file {file}", "missing file")
            annotation = read_xml(file, self._encoding)
            if annotation.tag != "annotation":
                raise bad_input(file, annotation.line, f"expected VOC's <annotation>, not <{annotation.tag}>")
            things = [child for child in annotation.children if child.tag == "object"]
            boxes = [self._box(file, thing) for thing in things]
            if self._boxes.options.keypoints:
                self._points += [voc_points.points_of(file, thing) for thing in things]
        except BadInput as error:
            refuse(error)
            records.failed_lines.append(line)
            return
        size = annotation.find("size") or annotation
        height, width = (int(min(as_number(size.text_of(side)) or 0, 1e9)) for side in ("height", "width"))
        index = records.add_image(image or self._image_for(stem, annotation), line, (height, width), file)
        for numbers, label, box_line, difficult, degrees in boxes:
            self._boxes.add(index, numbers, label, box_line, (0, difficult), degrees)
        if any(map(voc_points.has_points, things)):
            records.offers.add("keypoints")
        if self._masks:
            self._masks.add_to(self._boxes.shapes, stem, len(things))

    def report_unlabelled(self, files: list[str], name: str) -> None:
        records = self._records
        stems = {
            os.path.splitext(name)[0]
            for name in (*files, *map(records.paths.__getitem__, range(len(records))))
        }
        left_out = [
            paths.join(records.root, folder, names[0])
            for folder in sorted(set(map(os.path.dirname, files)))
            for stem, names in self._images_in(paths.join(records.root, folder)).items()
            if paths.join(folder, stem) not in stems
        ]
        records.read_info["unlabelled_images"] = len(left_out)
        for image in left_out:
            remark(Finding("unlabelled image", image, 0, "has no XML file, and is left out"))
        if left_out:
            warn(f"{name}: left out {len(left_out):,} image(s) that have no XML file, such as {left_out[0]}")

    def settled(self, point_names: set[str]) -> Collector:
        if self._boxes.options.keypoints:
            names = voc_points.add_all(self._boxes.shapes, self._points, point_names)
            self._records.read_info["keypoint_names"] = names
        self._records.classes = self._labels.settle(self._boxes.labels)
        return self._boxes

    def _image_for(self, stem: str, annotation: Element) -> str:
        """The image that is named like the XML file. <filename> is often stale, so it comes second."""
        folder, own = os.path.split(stem)
        stated = annotation.text_of("filename").replace("\\", "/").rpartition("/")[2]
        if self._guessed is not None:
            otherwise = stated if paths.has_suffix(stated, IMAGE_SUFFIXES) else f"{own}.jpg"
            return paths.join(folder, self._guessed.get(stem, otherwise))
        found = self._images_in(paths.join(self._records.root, folder))
        if not found and own in self._images_in(self._records.root):  # only the XML files have subfolders
            folder, found = "", self._images_in(self._records.root)
        stated_stem = os.path.splitext(stated)[0]
        names = found.get(own) or found.get(stated_stem) or [stated if stated_stem == own else f"{own}.jpg"]
        return paths.join(folder, stated if stated in names else names[0])

    def _box(self, file: str, thing: Element) -> tuple[list[float], int, int, bool, float]:
        numbers, degrees, line = box_of(file, thing, self._boxes.options.angles)
        label = self._labels.number_of(thing.text_of("name"), file, thing.line, "", "a name")
        return numbers, label, line, thing.text_of("difficult").lower() in ("1", "1.0", "true"), degrees


def _members(image_set: str, files: list[str], encoding: str | None) -> Iterator[tuple[int, str]]:
    by_stem = {os.path.splitext(file)[0].replace(os.sep, "/"): file for file in files}
    for number, stems in unlisted.stems_in(image_set, encoding):
        yield number, next((by_stem[stem] for stem in stems if stem in by_stem), f"{stems[0]}.xml")


def _names_in(folder: str, files: list[str], encoding: str | None) -> tuple[str, ...]:
    names: set[str] = set()
    files = [paths.join(folder, file) for file in dict.fromkeys(files)]
    paths.fetch_ahead(files)
    for file in files:
        with contextlib.suppress(BadInput):  # it is reported if it is in the split
            names |= {c.text_of("name") for c in read_xml(file, encoding).children if c.tag == "object"}
    return tuple(sorted(names - {""}))


def _images_by_stem(folder: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name in Listing(folder, IMAGE_SUFFIXES).entries()[0] if paths.isdir(folder) else ():
        found.setdefault(os.path.splitext(name)[0], []).append(name)
    return found
