"""VOC's mask files: class ids in SegmentationClass, and instance ids in SegmentationObject."""

from __future__ import annotations

import os
from collections.abc import Sequence

from headrace.io import paths
from headrace.parsing.findings import Finding, bad_input, refuse, remark, warn
from headrace.parsing.table import IMAGE_SUFFIXES
from headrace.pipeline import Pipeline
from headrace.sources.detection import voc_unlisted as unlisted
from headrace.sources.detection.layout import ANNOTATIONS, IMAGES, holds, subfolder
from headrace.sources.detection.shapes import Shapes
from headrace.sources.folders import Listing
from headrace.sources.guesses import first_holding
from headrace.sources.labels import Classes
from headrace.sources.masks import mask_classes
from headrace.sources.records import MaskRecords, Records, StrPath

# Older versions of LabelMe keep arrays in the plain folder, and the images in one beside it.
CLASS_FOLDERS = ("SegmentationClassPNG", "SegmentationClass")
_INSTANCE_FOLDERS = ("SegmentationObjectPNG", "SegmentationObject")


class MaskFolder:
    """The first of `names` that a set has, if any. `stems` are its images', for storage without listings."""

    def __init__(self, folder: str, names: Sequence[str], stems: Sequence[str]) -> None:
        self.files: dict[str, str] | None = None
        if paths.can_list(folder):
            found = subfolder(folder, [name.lower() for name in names])
            self.path = "" if found == folder else found
            self.files = _by_stem(found) if self.path else {}
        else:
            some = [f"{stem}.png" for stem in stems[:4]]
            self.path = first_holding([paths.join(folder, name) for name in names], some) or ""

    def has(self, stem: str) -> bool:
        return self.files is None or stem in self.files

    def file_of(self, stem: str) -> str:
        return paths.join(self.path, (self.files or {}).get(stem, f"{stem}.png"))


class MaskFolders:
    def __init__(self, folder: str, stems: Sequence[str]) -> None:
        self.classes = MaskFolder(folder, CLASS_FOLDERS, stems)
        self.instances = MaskFolder(folder, _INSTANCE_FOLDERS, stems)
        self.present = [one for one in (self.classes, self.instances) if one.path]

    def lacking(self, stem: str) -> str | None:
        """A file that the image should have."""
        return next((one.file_of(stem) for one in self.present if not one.has(stem)), None)

    def pick(self, stems: Sequence[str], lines: Sequence[int], records: Records, name: str) -> list[int]:
        """The places of those that have masks. A folder may hold others, but an image set must not."""
        lacking = {place: file for place, stem in enumerate(stems) if (file := self.lacking(stem))}
        for place, file in lacking.items():
            if records.list_file:
                refuse(bad_input(records.list_file, lines[place], f"there is no file {file}", "missing mask"))
            else:
                remark(Finding("unlabelled image", file, 0, "does not exist, so its image is left out"))
        if not records.list_file:
            records.read_info["unmasked_images"] = len(lacking)
            if lacking:
                first = next(iter(lacking.values()))
                warn(f"{name}: left out {len(lacking):,} image(s) that have no mask, such as {first}")
        return [place for place in range(len(stems)) if place not in lacking]

    def add_to(self, shapes: Shapes, stem: str, objects: int) -> None:
        """An object's id is its place in the XML file, from 1."""
        if self.classes.path:
            shapes.class_files.append(self.classes.file_of(stem))
        if shapes.masks is not None:
            shapes.instance_files.append(self.instances.file_of(stem))
            for number in range(1, objects + 1):
                shapes.masks.add_id(number)


def has_no_boxes(folder: str) -> bool:
    """Whether it has masks of classes, but no XML files."""
    if not paths.can_list(folder) or subfolder(folder, [name.lower() for name in CLASS_FOLDERS]) == folder:
        return False
    return not holds(subfolder(folder, ANNOTATIONS), [".xml"])


def without_boxes(
    folder: str, image_set: str | None, root: StrPath | None, classes: Classes, encoding: str | None
) -> Pipeline:
    """Records as `mask_list` gives them."""
    folders = MaskFolders(folder, [])
    folders.present = [folders.classes]
    records = MaskRecords(paths.abspath(root or subfolder(folder, IMAGES)), image_set)
    if records.root == folder:
        raise bad_input(folder, 0, "has no JPEGImages folder. To say where the images are, pass root=.")
    images = _by_stem(records.root)
    if image_set:
        rows = unlisted.stems_in(image_set, encoding)
        members = [(line, next((stem for stem in some if stem in images), some[0])) for line, some in rows]
    else:
        members = [(0, stem) for stem in sorted({*images, *(folders.classes.files or ())})]
    stems, lines = [stem for _, stem in members], [line for line, _ in members]
    for place in folders.pick(stems, lines, records, folder):
        stem = stems[place]
        records.add_pair(images.get(stem, f"{stem}.jpg"), folders.classes.file_of(stem), lines[place])
    if not records:
        raise bad_input(image_set or folder, 0, "lists no images that have masks")
    records.classes = mask_classes(classes, [folder], encoding)
    return Pipeline(records)


def _by_stem(folder: str) -> dict[str, str]:
    """A PNG file goes before others of its name."""
    names = sorted(Listing(folder, IMAGE_SUFFIXES).walk(), key=lambda name: name.lower().endswith(".png"))
    return {os.path.splitext(name)[0]: name for name in names}
