"""Images without a label file, which have no boxes, and label files without an image."""

from __future__ import annotations

import itertools
import os
import unicodedata

from headrace.io import paths
from headrace.parsing import findings
from headrace.parsing.findings import Finding, bad_input, refuse
from headrace.parsing.table import IMAGE_SUFFIXES
from headrace.sources.detection.records import DetectionRecords
from headrace.sources.folders import Listing

_NO_LABELS = ("classes.txt", "label_list.txt")
# Images that YOLO's tools train on, and no source takes.
_OTHER_IMAGES = (".heic", ".heif", ".dng", ".mpo", ".pfm")
_ELSEWHERE = 'If the labels are in another folder beside "images", pass its name as labels=.'


def report_unlabelled(records: DetectionRecords, unlabelled: list[int], name: str) -> None:
    present = itertools.compress(unlabelled, paths.are_files(map(records.path_of, unlabelled)))
    if records and len(unlabelled) == len(records):
        if (first := next(present, None)) is None:
            problem = f"none of its images exists. The first would be {records.path_of(0)}"
            raise bad_input(name, 0, f"{problem}. If the paths start elsewhere, pass root=.")
        problem = f"no image has a label file. The first would be {records.annotation_of(first)}"
        raise bad_input(name, 0, f"{problem}. {_ELSEWHERE}")
    for index in present if findings.is_collecting() else ():
        text = f"{records.path_of(index)} has no label file, and so no boxes"
        findings.remark(Finding("unlabelled image", *records.place_of(index), text, index))
    _require_label_folders(records, unlabelled)


def _require_label_folders(records: DetectionRecords, unlabelled: list[int]) -> None:
    """Without theirs, a whole folder of images would be trained on as background."""
    lacking = {paths.dirname(records.path_of(index)): index for index in reversed(unlabelled)}
    for index in set(range(len(records))).difference(unlabelled) if lacking else ():
        lacking.pop(paths.dirname(records.path_of(index)), None)
    for images, index in sorted(lacking.items()):
        labels = paths.dirname(file := records.annotation_of(index))
        if paths.can_list(labels) and not paths.isdir(labels) and paths.isfile(records.path_of(index)):
            advice = f"If none of them shows an object, say so with an empty {file}."
            refuse(bad_input(images, 0, f"its images have no folder of labels, {labels}. {advice}"))


def report_strays(records: DetectionRecords, unlabelled: list[int], name: str) -> None:
    """A list may name only some of a folder's images, so its other label files are no strays."""
    used = {records.annotation_of(index) for index in range(len(records))}
    wanting = {_loosely(records.annotation_of(index)): index for index in unlabelled}
    among = unlabelled if records.list_file else range(len(records))
    images_of = {paths.dirname(records.annotation_of(i)): paths.dirname(records.path_of(i)) for i in among}
    folders = sorted(filter(paths.can_list, images_of))
    paths.list_ahead(folders)
    strays = []
    for folder in filter(paths.isdir, folders):
        texts = (text for text in Listing(folder, [".txt"]).entries()[0] if text not in _NO_LABELS)
        files = [file for text in texts if (file := paths.join(folder, text)) not in used]
        others = _other_images(images_of[folder]) if files and not records.list_file else {}
        for file in files:
            if (index := wanting.get(_loosely(file))) is not None:
                wanted = paths.basename(records.annotation_of(index))
                problem = (
                    f"seems meant for {records.path_of(index)}, which has no label file. Name it {wanted}."
                )
                refuse(bad_input(file, 0, problem).of_record(index))
            elif image := others.get(paths.basename(file)[:-4]):
                refuse(bad_input(file, 0, f"belongs to {image}, whose format is not read. Convert it."))
            elif not records.list_file:
                strays.append(file)
    for file in strays:
        findings.remark(Finding("stray labels", file, 0, "no image belongs to this label file"))
    if strays:
        findings.warn(f"{name}: {len(strays):,} label file(s) have no image, such as {strays[0]}")


def _loosely(file: str) -> tuple[str, str]:
    """The same for names that differ in case, blanks, composed letters or a kept suffix, as a.jpg.txt has."""
    stem = unicodedata.normalize("NFC", paths.basename(file)).lower()[:-4].strip()
    return paths.dirname(file), os.path.splitext(stem)[0] if stem.endswith(
        (*IMAGE_SUFFIXES, ".txt")
    ) else stem


def _other_images(folder: str) -> dict[str, str]:
    names = Listing(folder, _OTHER_IMAGES).entries()[0] if paths.isdir(folder) else []
    return {os.path.splitext(name)[0]: paths.join(folder, name) for name in names}
