"""Tells a set's format from its files."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Mapping
from typing import Any

from headrace import sources
from headrace.io import paths
from headrace.parsing.findings import BadInput, bad_input
from headrace.parsing.json_file import JsonReader
from headrace.parsing.numbers import is_number
from headrace.parsing.reader import read_lines
from headrace.parsing.table import AUDIO_SUFFIXES, IMAGE_SUFFIXES
from headrace.sources.detection.layout import ANNOTATIONS, subfolder
from headrace.sources.detection.ocr_list import is_ocr_list
from headrace.sources.detection.voc_masks import has_no_boxes
from headrace.sources.detection.yolo import CVAT_PREFIX, label_files
from headrace.sources.detection.yolo_config import Config, is_config
from headrace.sources.folders import Listing, folder_of, folders_above
from headrace.sources.speech.ljspeech import is_ljspeech
from headrace.sources.splits import splits_among

FORMATS = tuple(name for name in sources.__all__ if name != "tar")
_COCO_PARTS = ("images", "annotations", "categories")
_LISTS = ("_annotations.csv", "_annotations.txt", "_classes.csv", "metadata.csv", "metadata.jsonl")
_SPEECH_LISTS = ("wav.scp", "validated.tsv", "train.tsv")
_MASK_LISTS = ("train.txt", "train_list.txt", "val.txt", "val_list.txt")
_LOOKED_AT = 50


def format_of(path: str, encoding: str | None) -> str:
    """The name of the source that reads it."""
    return _folder_format(path, encoding) if paths.isdir(path) else _file_format(path, encoding)


def _folder_format(folder: str, encoding: str | None) -> str:
    names = {name.lower(): name for name, _ in paths.entries(folder)}
    if "wav.scp" in names:
        return "kaldi"
    settings = [paths.join(folder, names[name]) for name in names if name.endswith((".yaml", ".yml"))]
    configs = (Config(file, encoding) for file in settings if is_config(file, encoding))
    if any(config.names for config in configs) and _has_yolo_folders(names):
        return "yolo"
    if _has_voc_files(folder) or has_no_boxes(paths.abspath(folder)):
        return "voc"
    lists = [paths.join(folder, names[n]) for n in ("annotations", "wider_face_split") if n in names]
    for place in filter(paths.isdir, lists):
        if found := Listing(place, (".json", "_gt.txt")).entries()[0]:
            raise bad_input(folder, 0, f"pass one of the annotation files in {place}: {', '.join(found[:8])}")
    some = list(itertools.islice(Listing(folder, IMAGE_SUFFIXES + AUDIO_SUFFIXES).walk(), _LOOKED_AT))
    if not some:
        raise bad_input(folder, 0, "holds no images and no audio")
    if 2 * sum(name.lower().endswith(AUDIO_SUFFIXES) for name in some) > len(some):
        if listed := next(Listing(folder, _SPEECH_LISTS).walk(), None):
            raise bad_input(folder, 0, f"has lists of its clips, such as {listed}. Pass those.")
        return "audio_manifest"
    if _have_yolo_labels(paths.abspath(folder), some):
        return "yolo"
    _require_no_annotations(folder)
    _require_no_masks(folder, names)
    return "image_folder"


def _has_yolo_folders(names: Mapping[str, str]) -> bool:
    return "images" in names or bool(splits_among(list(names))) or "train" in names


def _has_voc_files(folder: str) -> bool:
    """In the folder or its annotations' folder, or in the first split of either."""
    places = [folder, subfolder(folder, ANNOTATIONS)]
    for place in dict.fromkeys(places):
        files, folders = Listing(place, [".xml"]).entries()
        if files or any(_has_voc_files(paths.join(place, split)) for split in splits_among(folders)[:1]):
            return True
    return False


def _require_no_annotations(folder: str) -> None:
    """As an image folder, a set would pass with its annotations unread."""
    names = list(itertools.islice(Listing(folder, (".json", ".xml", *_LISTS)).walk(), _LOOKED_AT))
    paths.fetch_ahead(paths.join(folder, name) for name in names)
    for name in names:
        file = paths.join(folder, name)
        with paths.open_binary(file) as raw:
            start = raw.read(4096).replace(b"\0", b"")
        if b'"shapes"' in start or b"<annotations>" in start:
            advice = "No source reads LabelMe's or CVAT's own format: export it as COCO, VOC or YOLO."
        elif b"<annotation" in start:
            advice = f"Pass each VOC folder, such as {paths.dirname(file).removesuffix('Annotations')}."
        elif name.lower().endswith(_LISTS) or (name.lower().endswith(".json") and _is_coco(file, None)):
            advice = "Pass that file."
        elif any(paths.isfile(paths.with_suffix(file, suffix)) for suffix in IMAGE_SUFFIXES):
            advice = "No source reads their format."
        else:
            continue
        alone = "To check the images alone, pass --format image_folder."
        raise bad_input(folder, 0, f"has annotations, such as {file}. {advice} {alone}")


def _require_no_masks(folder: str, names: Mapping[str, str]) -> None:
    """Images and masks would pass as two classes."""
    for name in filter(names.__contains__, _MASK_LISTS):
        file, lines = paths.join(folder, names[name]), []
        with contextlib.suppress(BadInput):
            lines = [line for _, line in itertools.islice(read_lines(file), _LOOKED_AT)]
        if _are_pairs(lines):
            raise bad_input(folder, 0, f"has lists of images and their masks, such as {file}. Pass those.")


def _is_coco(file: str, encoding: str | None) -> bool:
    """Whether the first object has one of COCO's lists, before any value that names a recording."""
    key = ""
    with contextlib.suppress(BadInput):
        document = JsonReader(file, encoding)
        for key in document.keys():  # noqa: SIM118
            if key in _COCO_PARTS and document.peek() == "[":
                return True
            if document.peek() != '"':
                document.skip()
            elif document.value().lower().endswith(AUDIO_SUFFIXES):
                break
        return False
    return key in ("info", "licenses")


def _file_format(file: str, encoding: str | None) -> str:
    name = paths.basename(file).lower()
    if name.endswith((".yaml", ".yml")):
        return "yolo"
    if re.search(r"\.(tgz|tar(\.\w+)?)$", name):
        raise bad_input(
            file, 0, "is a shard, which this command does not read. Unpack it, and pass the folder."
        )
    if name == "wav.scp":
        return "kaldi"
    if name.endswith((*IMAGE_SUFFIXES, *AUDIO_SUFFIXES, ".xml")):
        raise bad_input(file, 0, "is a single sample: pass its folder, or a list")
    if JsonReader(file, encoding).peek() == "{":
        return "coco" if _is_coco(file, encoding) else "audio_manifest"
    lines = [line for _, line in itertools.islice(read_lines(file, encoding), _LOOKED_AT)]
    if is_ocr_list(file, encoding):
        return "box_list"
    if name.endswith(".trans.txt") or _mentioning(lines, AUDIO_SUFFIXES) or is_ljspeech(file, encoding):
        return "audio_manifest"
    images = _mentioning(lines, IMAGE_SUFFIXES)
    if _are_pairs(images):
        return "mask_list"
    if _mentioning(images, [".xml"]) or "ImageSets" in map(paths.basename, folders_above(file, 2)):
        return "voc"
    if not images:
        raise bad_input(
            file, 0, f"names no images and no audio at its start. Pass --format: {', '.join(FORMATS)}"
        )
    if any(line.strip(",;").isdigit() for line in lines[1:4]) and len(images) < len(lines) / 2:
        return "wider"
    if 2 * sum(sum(map(is_number, re.split(r"[\s,;|\"\[\]()]+", line))) >= 4 for line in images) > len(
        images
    ):
        return "box_list"
    images += [image.removeprefix(CVAT_PREFIX) for image in images if image.startswith(CVAT_PREFIX)]
    return "yolo" if _have_yolo_labels(folder_of(file), images) else "image_list"


def _are_pairs(lines: list[str]) -> bool:
    """Whether most name two images, and no XML file."""
    ends = re.compile(rf"""({"|".join(map(re.escape, IMAGE_SUFFIXES))})(\?[^\s,;|]*)?(?=$|[\s,;|"'])""", re.I)
    pairs = [line for line in lines if len(ends.findall(line)) == 2 and not _has_label_or_box(line)]
    return 2 * len(pairs) > len(lines)


def _has_label_or_box(line: str) -> bool:
    """A list may give both an image's name and its path, before its label or its box."""
    return ".xml" in line.lower() or any(map(is_number, re.split(r"[\s,;|\"]+", line)[2:]))


def _mentioning(lines: list[str], suffixes: Any) -> list[str]:
    pattern = re.compile(f"({'|'.join(map(re.escape, suffixes))})\\b", re.IGNORECASE)
    return [line for line in lines if pattern.search(line)]


def _have_yolo_labels(folder: str, images: list[str]) -> bool:
    alone = (image.replace("\\", "/") for image in images if image.lower().endswith(IMAGE_SUFFIXES))
    for file in label_files((paths.join(folder, image) for image in alone), "labels"):
        if paths.isfile(file):
            try:
                fields = next((line for _, line in read_lines(file)), "").split()
            except BadInput:
                continue
            if len(fields) >= 5 and all(map(is_number, fields)):
                return True
    return False
