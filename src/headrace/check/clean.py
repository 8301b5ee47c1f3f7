"""Writes a set's list again without the records that have errors."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from typing import Any, TextIO

from headrace.check.survey import Survey
from headrace.core.errors import without_credentials
from headrace.io import paths
from headrace.parsing.findings import bad_input
from headrace.parsing.json_file import JsonReader
from headrace.parsing.reader import BLANKS, encoding_of, read_lines
from headrace.parsing.table import IMAGE_SUFFIXES
from headrace.sources.detection.coco import MALFORMED, as_id, parse_annotation
from headrace.sources.detection.records import DetectionRecords
from headrace.sources.detection.voc import lists_pairs
from headrace.sources.folders import folder_of
from headrace.sources.labels import are_numbers
from headrace.sources.records import ImageRecords, MaskRecords

# More texts than this are not printed as classes.
_MOST_TEXTS = 100
_MARK = "\ufeff"
_ABOUT_THE_OLD_LIST = "encoding", "columns", "times", "first_channel", "skip_missing"


def require_writable(out: str, surveys: Sequence[Survey]) -> None:
    if os.path.isdir(out) or not os.path.isdir(folder_of(out)):
        raise bad_input(out, 0, "cannot be written: it must be a file in a folder that exists")
    if not os.path.exists(out):
        return
    target = os.stat(out)
    for survey in surveys:
        for file in _files_of(survey):
            with contextlib.suppress(OSError):
                if os.path.samestat(target, os.stat(file)):
                    raise bad_input(
                        out, 0, "is part of the input, which is never changed: choose another name"
                    )


def _files_of(survey: Survey) -> Iterator[str]:
    records = survey.records
    yield from survey.opened.files_read
    yield from map(records.path_of, range(len(records.paths)))
    if isinstance(records, MaskRecords):
        yield from (records[index]["mask"] for index in range(len(records)))
    elif isinstance(records, DetectionRecords) and records.shapes is not None:
        for files in (records.shapes.class_files, records.shapes.instance_files):
            yield from map(files.__getitem__, range(len(files)))


@contextlib.contextmanager
def replacing(out: str, encoding: str = "utf-8") -> Iterator[TextIO]:
    """The file appears whole or not at all."""
    draft = f"{out}.{os.getpid()}.part"
    try:
        with open(draft, "x", encoding=encoding, errors="surrogateescape", newline="") as file:
            yield file
        os.replace(draft, out)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(draft)


@paths.remembering()
def write_clean(survey: Survey, out: str) -> str:
    """Returns how to open what it wrote."""
    records, format = survey.records, survey.opened.format
    bad = {finding.index for finding in survey.errors}
    good = [index for index in range(len(records)) if index not in bad]
    options = {name: value for name, value in survey.opened.options.items() if name not in ("split", "root")}
    root = records.root
    if isinstance(records, MaskRecords) and format == "voc" and not _can_be_copied(survey, out):
        format, options = "mask_list", {}
    elif format == "voc" and options.get("masks") and not _can_be_copied(survey, out):
        advice = "To leave the masks out, pass -o masks=false."
        raise bad_input(
            out, 0, f"must lie beside the image set that is checked, to find VOC's masks. {advice}"
        )
    if format == "coco":
        _copy_coco(survey, good, out)
        options.pop("encoding", None)
    elif _can_be_copied(survey, out):
        _copy_lines(survey, good, out)
    else:
        with replacing(out) as file:
            file.writelines(_line_for(survey, index) + "\n" for index in good)
        format, root = {"image_folder": "image_list", "kaldi": "audio_manifest"}.get(format, format), ""
        options = {name: value for name, value in options.items() if name not in _ABOUT_THE_OLD_LIST}
    if root and root != folder_of(out):
        options["root"] = root
    options = _inferred_options(survey, good) | options
    arguments = "".join(f", {name}={value!r}" for name, value in options.items())
    total = len(records) + _count_unread(survey)
    return f"{len(good):,} of {total:,} records. Open it with hr.sources.{format}({out!r}{arguments})"


def _inferred_options(survey: Survey, good: list[int]) -> dict[str, Any]:
    """What the source learnt from files beside the list, or from records that may now be gone."""
    records, format, given = survey.records, survey.opened.format, survey.opened.options
    options: dict[str, Any] = {}
    is_long_text = survey.has_free_text and len(records.classes) > _MOST_TEXTS
    if records.classes and format not in ("coco", "wider") and not is_long_text:
        options["classes"] = list(records.classes)
    if isinstance(records, ImageRecords) and records.texts and "labels" not in given:
        if are_numbers(records.texts[index] for index in good[:1000]):
            options["labels"] = "text" if survey.has_free_text else "names"
    elif "kpt_shape" in records.read_info:
        options["kpt_shape"] = records.read_info["kpt_shape"]
        if "flip_order" in records[0]:
            options["flip_idx"] = records[0]["flip_order"].tolist()
    elif isinstance(records, DetectionRecords) and records.upright and format != "yolo":
        options["upright_boxes"] = True
    return options


def _count_unread(survey: Survey) -> int:
    """Lines and entries that gave no record."""
    unread = [
        finding for finding in survey.errors if finding.index is None and finding.kind != "unknown class"
    ]
    if survey.opened.format == "coco":
        return sum(finding.text.startswith("images[") for finding in unread)
    return len(unread)


def _can_be_copied(survey: Survey, out: str) -> bool:
    file, format = survey.records.list_file, survey.opened.format
    if not file or format == "kaldi":
        return False
    if format == "voc":  # an image set finds its annotations from where it lies
        return folder_of(out) == folder_of(file) or lists_pairs(file, survey.opened.encoding)
    return not _is_spread_over_lines(survey)


def _is_spread_over_lines(survey: Survey) -> bool:
    file, encoding = survey.records.list_file or "", survey.opened.encoding
    first = next(read_lines(file, encoding))[1]
    return survey.is_speech and first[0] in "[{" and not first.removesuffix(",").endswith("}")


def _line_for(survey: Survey, index: int) -> str:
    records = survey.records
    record = records[index]
    if survey.is_speech:
        return json.dumps(record, ensure_ascii=False)
    fields = [record["path"]]
    if isinstance(records, DetectionRecords) and survey.opened.format == "voc":
        fields.append(paths.abspath(records.annotation_of(index)))
    elif "mask" in record:
        fields.append(record["mask"])
    elif "label" in record:
        fields.append(str(record["label"]))
    return "\t".join(fields)


def _copy_lines(survey: Survey, good: list[int], out: str) -> None:
    """Whatever stays is copied as it is, in the same encoding."""
    records, source = survey.records, survey.records.list_file or ""
    kept, indices = {records.lines[index] for index in good}, set(good)
    dropped = set(records.lines) - kept | {
        f.line for f in survey.errors if f.file == without_credentials(source) and f.index is None
    }
    if isinstance(records, DetectionRecords):
        pairs = zip(records.more_lines[::2], records.more_lines[1::2], strict=True)
        dropped |= {line for index, line in pairs if index not in indices} | set(records.failed_lines)
    encoding, keeping = encoding_of(source, survey.opened.encoding), False
    with paths.open_text(source, encoding, newline="") as lines, replacing(out, encoding) as file:
        for number, line in enumerate(lines, 1):
            if number == 1 and line.startswith(_MARK):  # it stays, even if its line goes
                file.write(_MARK)
                line = line[1:]
            if survey.opened.format != "wider":
                keeping = number not in dropped
            elif paths.has_suffix(line.strip(BLANKS + '",;'), IMAGE_SUFFIXES):
                keeping = number in kept
            if keeping:
                file.write(line)


def _copy_coco(survey: Survey, good: list[int], out: str) -> None:
    records = survey.records
    images = {as_id(records[index]["image_id"]) for index in good}
    categories, unwritten = set(records.read_info["category_ids"]), set(images)

    def is_good(part: str, entry: Any) -> bool:
        try:
            if part == "annotations":
                image, category, *_ = parse_annotation(entry)
                return image in images and category in categories
            if part == "images":
                unwritten.remove(as_id(entry["id"]))
            return part != "categories" or as_id(entry["id"]) in categories
        except MALFORMED:
            return False

    document = JsonReader(records.list_file or "", survey.opened.encoding)
    with replacing(out) as file:
        for position, key in enumerate(document.keys()):
            file.write(f"{',' if position else '{'}\n{json.dumps(key)}: ")
            if document.peek() != "[":
                file.write(json.dumps(document.value()))
                continue
            entries = (entry for _, entry in document.elements() if is_good(key, entry))
            file.write("[")
            file.writelines(f"{',' * bool(i)}\n{json.dumps(entry)}" for i, entry in enumerate(entries))
            file.write("]")
        file.write("}\n")
