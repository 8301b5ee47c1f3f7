"""Pascal VOC: an XML file for each image."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Iterator
from functools import cache

from headrace.core.errors import printable
from headrace.files import paths
from headrace.plan.pipeline import Pipeline
from headrace.sources.detection import voc_unlisted as unlisted
from headrace.sources.detection.collector import BadBoxes, Collector
from headrace.sources.detection.forms import Form
from headrace.sources.detection.records import DetectionRecords
from headrace.sources.folders import Listing, find_root, folders_above
from headrace.sources.guesses import first_found
from headrace.sources.labels import Classes, Labels, beside, class_names
from headrace.sources.records import StrPath
from headrace.text.findings import BadInput, Finding, bad_input, is_collecting, line_error, refuse, remark
from headrace.text.numbers import as_number
from headrace.text.reader import read_lines
from headrace.text.table import IMAGE_SUFFIXES, Table
from headrace.text.xml_file import Element, read_xml

_SIDES = ("xmin", "ymin", "xmax", "ymax")
_PAIRS_AT_ONCE = 2000
_HEADINGS = {"xml": ("(xml|annotation|anno|label)s?(file)?(path|name)?",)}


@paths.remembering()
def voc(
    path: StrPath,
    split: str | None = None,
    root: StrPath | None = None,
    *,
    classes: Classes = None,
    bad_boxes: BadBoxes = "raise",
    upright_boxes: bool | None = None,
    encoding: str | None = None,
) -> Pipeline:
    """Boxes from a VOC folder, one of its image sets, or a list of image and XML pairs.

    `split` names a set in ImageSets/Main. `root` is the images' folder, or where a list's paths start.
    """
    path = os.fspath(path)
    if paths.isdir(path):
        folders, listed = [paths.abspath(path)], None if split is None else _image_set(path, split)
    elif split is not None:
        raise ValueError(f"split= picks an image set in a folder, but {printable(path)} is no folder")
    elif lists_pairs(path, encoding):
        return _from_pairs(path, root, classes, bad_boxes, encoding).finish(path, upright_boxes)
    else:
        folders, listed = folders_above(path, 3), path
    folder, annotations, files = _annotations_in(folders, listed, encoding)
    names = class_names(classes, folder)
    if listed and not names:  # so that every split numbers them alike
        others = [] if paths.can_list(folder) else unlisted.files_of_usual_sets(annotations, listed, encoding)
        names = _names_in([paths.join(annotations, file) for file in dict.fromkeys(files + others)], encoding)
    members = list(_members(listed, files, encoding)) if listed else [(0, file) for file in files]
    stems = [os.path.splitext(file)[0] for _, file in members]
    if root or paths.can_list(folder):
        images = paths.abspath(root or _subfolder(folder, "jpegimages", "images"))
    else:
        images = unlisted.find_images(folder, stems)
    reader = _Reader(DetectionRecords(images, listed), names, bad_boxes, encoding)
    reader.look_for_images(stems)
    paths.fetch_ahead(paths.join(annotations, file) for _, file in members)
    for (line, file), stem in zip(members, stems, strict=True):
        reader.add(paths.join(annotations, file), None, line, stem)
    if not listed and is_collecting() and paths.can_list(images):
        reader.remark_on_unlabelled(files)
    return reader.finish(listed or path, upright_boxes)


def _annotations_in(
    folders: list[str], listed: str | None, encoding: str | None
) -> tuple[str, str, list[str]]:
    """The one of `folders` that is the set's, its folder of XML files, and those files."""
    if listed and not paths.can_list(listed):
        folder, annotations = unlisted.find_annotations(folders, listed, encoding)
        return folder, annotations, unlisted.files_of(annotations, listed, encoding)
    try:
        folder = first_found(folders, lambda f: _subfolder(f, "annotations") != f) or folders[0]
    except PermissionError:
        if not Listing(folder := folders[0], [".xml"]).entries()[0]:
            raise
    annotations = _subfolder(folder, "annotations", "xmls", "labels")
    files = list(Listing(annotations, [".xml"]).walk()) if annotations != folder else _loose_files(folder)
    return folder, annotations, files


def lists_pairs(file: str, encoding: str | None) -> bool:
    return any(".xml" in line.lower() for _, line in itertools.islice(read_lines(file, encoding), 20))


def _from_pairs(
    file: str, root: StrPath | None, classes: Classes, bad_boxes: BadBoxes, encoding: str | None
) -> _Reader:
    table = Table(file, encoding, IMAGE_SUFFIXES, _HEADINGS, "xml")
    start = find_root(root, file, (table.path_in(line) for _, line in table.sample[:20]))
    reader = _Reader(DetectionRecords(start, file), class_names(classes, *beside(file)), bad_boxes, encoding)
    rows = table.rows()
    while some := list(itertools.islice(rows, _PAIRS_AT_ONCE)):
        pairs = [_pair_in(table, start, *row) for row in some]
        paths.fetch_ahead(pair[0] for pair in pairs if not isinstance(pair, BadInput))
        for pair in pairs:
            if isinstance(pair, BadInput):
                refuse(pair)
            else:
                reader.add(*pair)
    return reader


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
        self, records: DetectionRecords, classes: tuple[str, ...], bad_boxes: BadBoxes, encoding: str | None
    ) -> None:
        self._records = records
        self._boxes = Collector(records, Form("xyxy"), bad_boxes)
        self._labels = Labels(False, classes)
        self._encoding = encoding
        self._images_in = cache(_images_by_stem)
        self._guessed: dict[str, str] | None = None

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
            boxes = [self._box(file, child) for child in annotation.children if child.tag == "object"]
        except BadInput as error:
            refuse(error)
            records.failed_lines.append(line)
            return
        size = annotation.find("size") or annotation
        height, width = (int(min(as_number(size.text_of(side)) or 0, 1e9)) for side in ("height", "width"))
        index = records.add_image(image or self._image_for(stem, annotation), line, (height, width), file)
        for numbers, label, box_line, difficult in boxes:
            self._boxes.add(index, numbers, label, box_line, (0, difficult))

    def remark_on_unlabelled(self, files: list[str]) -> None:
        records = self._records
        stems = {
            os.path.splitext(name)[0]
            for name in (*files, *map(records.paths.__getitem__, range(len(records))))
        }
        for folder in sorted(set(map(os.path.dirname, files))):
            for stem, names in self._images_in(paths.join(records.root, folder)).items():
                if paths.join(folder, stem) not in stems:
                    image = paths.join(records.root, folder, names[0])
                    remark(Finding("unlabelled image", image, 0, "has no XML file, and is left out"))

    def finish(self, name: str, upright: bool | None) -> Pipeline:
        self._records.classes = self._labels.settle(self._boxes.labels)
        return self._boxes.finish(name, upright)

    def _image_for(self, stem: str, annotation: Element) -> str:
        """The image that is named like the XML file. <filename> is often stale, so it comes second."""
        folder, own = os.path.split(stem)
        stated = annotation.text_of("filename").replace("\\", "/").rpartition("/")[2]
        if self._guessed is not None:
            otherwise = stated if paths.has_suffix(stated, IMAGE_SUFFIXES) else f"{own}.jpg"
            return paths.join(folder, self._guessed.get(stem, otherwise))
        found = self._images_in(paths.join(self._records.root, folder))
        stated_stem = os.path.splitext(stated)[0]
        names = found.get(own) or found.get(stated_stem) or [stated if stated_stem == own else f"{own}.jpg"]
        return paths.join(folder, stated if stated in names else names[0])

    def _box(self, file: str, thing: Element) -> tuple[list[float], int, int, bool]:
        box = thing.find("bndbox")
        if box is None or not thing.text_of("name"):
            raise bad_input(file, thing.line, "expected <name> and <bndbox> in this <object>")
        numbers = []
        for side in _SIDES:
            if (number := as_number(box.text_of(side))) is None:
                raise line_error(
                    file, (box.find(side) or box).line, f"a number in <{side}>", box.text_of(side)
                )
            numbers.append(number)
        label = self._labels.number_of(thing.text_of("name"), file, thing.line, "", "a name")
        return numbers, label, box.line, thing.text_of("difficult").lower() in ("1", "1.0", "true")


def _subfolder(folder: str, *names: str) -> str:
    present = {name.lower(): name for name, is_folder in paths.entries(folder) if is_folder}
    return next((paths.join(folder, present[name]) for name in names if name in present), folder)


def _loose_files(folder: str) -> list[str]:
    files, folders = Listing(folder, [".xml"]).entries()
    if not files:
        inside = f" It holds {', '.join(folders[:5])}: is it one of these?" if folders else ""
        raise bad_input(folder, 0, f"has no Annotations folder and no XML files.{inside}")
    return files


def _image_set(folder: str, split: str) -> str:
    sets = paths.join(folder, "ImageSets", "Main")
    paths.fetch_ahead([file := paths.join(sets, f"{split}.txt")])
    if paths.isfile(file):
        return file
    problem = f"{printable(sets)} has no image set {split!r}"
    if paths.can_list(sets):
        files = Listing(sets, [".txt"]).entries()[0] if paths.isdir(sets) else []
        problem += f", but {sorted(file[:-4] for file in files if '_' not in file) or 'none at all'}"
    raise FileNotFoundError(problem)


def _members(image_set: str, files: list[str], encoding: str | None) -> Iterator[tuple[int, str]]:
    by_stem = {os.path.splitext(file)[0].replace(os.sep, "/"): file for file in files}
    for number, stems in unlisted.stems_in(image_set, encoding):
        yield number, next((by_stem[stem] for stem in stems if stem in by_stem), f"{stems[0]}.xml")


def _names_in(files: list[str], encoding: str | None) -> tuple[str, ...]:
    names: set[str] = set()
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
