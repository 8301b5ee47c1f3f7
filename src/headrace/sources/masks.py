"""Semantic segmentation sets, from a list of images and their masks."""

from __future__ import annotations

import os
import re

from headrace.core.errors import printable
from headrace.io import paths
from headrace.parsing.findings import BadInput, line_error, refuse
from headrace.parsing.table import IMAGE_SUFFIXES, SEPARATORS, Columns, Table
from headrace.pipeline import Pipeline
from headrace.sources.folders import find_root
from headrace.sources.labels import Classes, beside, class_names
from headrace.sources.records import MaskRecords, StrPath

_HEADINGS = {
    "mask": (
        "(seg|segmentation|semantic|gt|label)?(mask|map)s?(file)?(path|name|url)?",
        "(seg|segmentation|label|annotation|anno|ann|target|gt|groundtruth)s?(file|image|img)?(path|name|url)?",
        "标签|标注|掩码",
    )
}
# PaddleSeg's, and LabelMe's.
_CLASS_FILES = ("labels.txt", "class_names.txt")
_EXPECTED = "an image's path and its mask's"
_FURTHER_FIELD = re.compile(
    rf"""({"|".join(map(re.escape, IMAGE_SUFFIXES))})["']?[\s,;|]+\S""", re.IGNORECASE
)


@paths.remembering()
def mask_list(
    file: StrPath,
    root: StrPath | None = None,
    *,
    encoding: str | None = None,
    classes: Classes = None,
    columns: Columns = None,
) -> Pipeline:
    """Records {"path", "mask"} from lines of an image's path and its mask's, a file of class ids.

    Relative paths start at `root`, by default the list's folder. `classes` names the ids from 0, as a
    labels.txt beside the list does. `columns` names the columns as a header would, such as
    ("path", "mask", "split").
    """
    file = os.fspath(file)
    if paths.can_list(file) and paths.isdir(file):
        raise IsADirectoryError(f"{printable(file)} is a folder: pass its list, such as train.txt")
    table = Table(file, encoding, IMAGE_SUFFIXES, _HEADINGS, "mask", columns)
    if table.columns and "mask" not in table.columns:
        advice = "Name its column mask, label, annotation or segmentation, there or in columns=."
        raise table.header_error("names no mask", advice)
    records = MaskRecords(find_root(root, file, (table.path_in(line) for _, line in table.sample[:20])), file)
    for number, line in table.rows():
        try:
            records.add_pair(*_pair_in(table, number, line, records.root), number)
        except BadInput as error:
            refuse(error)
    if not records:
        raise ValueError(f"{printable(file)} lists no images: expected lines of {_EXPECTED}")
    records.classes = mask_classes(classes, beside(file), encoding)
    return Pipeline(records)


def mask_classes(classes: Classes, folders: list[str], encoding: str | None) -> tuple[str, ...]:
    """The names of the ids, from the user or else from a file in one of `folders`."""
    if classes is None:
        files = [paths.join(folder, name) for folder in folders for name in _CLASS_FILES]
        paths.fetch_ahead(files, guessed=True)
        classes = next((file for file in files if paths.isfile(file) and not _names_images(file)), None)
    names = class_names(classes, *folders, encoding=encoding)
    return names[1:] if names[:1] == ("__ignore__",) else names  # LabelMe numbers it -1


def _names_images(file: str) -> bool:
    """A labels.txt may well be a list of samples."""
    with paths.open_binary(file) as raw:
        start = raw.read(1024).replace(b"\0", b"").lower()
    return any(suffix.encode() in start for suffix in IMAGE_SUFFIXES)


def _pair_in(table: Table, number: int, line: str, root: str) -> tuple[str, str]:
    fields = table.named(number, line)
    image, mask = fields["path"], fields.get("mask", "").rstrip(SEPARATORS + " ")
    if len(mask) > 1 and mask[0] == mask[-1] in "\"'":
        mask = mask[1:-1]
    table.require_path(number, line, image, root, _EXPECTED)
    if not mask:
        advice = "For images without masks, use hr.sources.image_list."
        raise line_error(table.file, number, _EXPECTED, line, advice)
    if not table.columns and ("\t" in mask or _FURTHER_FIELD.search(paths.without_query(mask))):
        advice = 'More than two columns need a header, or columns=("path", "mask", "other"), that names them.'
        raise line_error(table.file, number, _EXPECTED, line, advice)
    if "://" not in mask and not paths.has_suffix(mask, IMAGE_SUFFIXES):
        advice = "A mask is an image file. For a label of the whole image, use hr.sources.image_list."
        raise line_error(table.file, number, _EXPECTED, line, advice)
    return image, mask
