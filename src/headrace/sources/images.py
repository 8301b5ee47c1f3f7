"""Classification and recognition sets, from a list of paths and labels."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from typing import Literal

import numpy as np

from headrace.core.errors import one_of, printable
from headrace.io import paths
from headrace.parsing.cells import LABEL_HEADINGS
from headrace.parsing.findings import BadInput, bad_input, excerpt, line_error, refuse
from headrace.parsing.table import IMAGE_SUFFIXES, SEPARATORS, Columns, Table
from headrace.pipeline import Pipeline
from headrace.sources.folders import folder_of
from headrace.sources.labels import Classes, Labels, are_numbers, class_names
from headrace.sources.plain_block import read_plain
from headrace.sources.records import ImageRecords, StrPath
from headrace.sources.splits import number_as_in_training

_TEXT = "text|words?|transcription|caption|文本"
_HEADINGS = {"label": (*LABEL_HEADINGS, _TEXT)}
_FEW_CLASSES = 5
_TEXT_BOXES = re.compile(r"""["']points["']+\s*:\s*\[\s*\[""")


@paths.remembering()
def image_list(
    file: StrPath,
    root: StrPath | None = None,
    *,
    encoding: str | None = None,
    labels: Literal["numbers", "names", "text"] | None = None,
    classes: Classes = None,
    columns: Columns = None,
) -> Pipeline:
    """Records {"path", "label"} from lines of a path and a label.

    Relative paths start at `root`, by default the list's folder. A list of paths alone has no labels.
    Labels that are no numbers are kept as "text", and numbered as in `classes`, or else as in the training
    list beside this one, or else in sorted order. `labels` says which they are, and gives only that field.
    `columns` names the columns as a header would, such as ("path", "label", "split").
    """
    file = os.fspath(file)
    if paths.can_list(file) and paths.isdir(file):
        raise IsADirectoryError(f"{printable(file)} is a folder, not a list: use hr.sources.image_folder")
    if labels is not None:
        one_of("labels", labels, ("numbers", "names", "text"))

    def reader_of(file: str, classes: tuple[str, ...]) -> _ListReader:
        records = ImageRecords(folder_of(file) if root is None else paths.abspath(root), file)
        table = Table(file, encoding, IMAGE_SUFFIXES, _HEADINGS, "label", columns)
        return _ListReader(table, records, labels, classes)

    reader = reader_of(file, class_names(classes, encoding=encoding))
    if not (records := reader.read()):
        raise ValueError(f"{printable(file)} lists no images: expected lines of a path and a label")

    def classes_of(training: str) -> tuple[str, ...]:
        other = reader_of(training, ())
        if not other.has_class_names:
            return ()
        known = other.read()
        is_open = labels is None and not reader.says_classes
        return () if is_open and _are_texts(records, known) else known.classes

    if classes is None and reader.has_class_names:
        advice = 'If they are texts to recognise, pass labels="text".'
        records.classes = number_as_in_training(file, records.classes, records.labels, classes_of, advice)
    return Pipeline(records)


def has_text_boxes(lines: Iterable[str]) -> bool:
    """Whether a path is followed by a JSON list of words and their corners, as PaddleOCR has it."""
    return any(map(_TEXT_BOXES.search, lines))


def _are_texts(own: ImageRecords, training: ImageRecords) -> bool:
    """Many different words occur once each, whereas a class has several samples.

    Taking the training set's numbers harms no text, so it takes more to keep a subset from them.
    """
    least = 0.9 if set(own.classes) <= set(training.classes) else 0.4
    return len(training.classes) > _FEW_CLASSES and all(
        np.mean(np.bincount(records.labels) == 1) >= least for records in (own, training)
    )


class _ListReader:
    def __init__(
        self, table: Table, records: ImageRecords, kind: str | None, classes: tuple[str, ...]
    ) -> None:
        self._table = table
        self._records = records
        if has_text_boxes(line for _, line in table.sample):
            problem = "is one of PaddleOCR's detection lists, with boxes for labels: use hr.sources.box_list"
            raise bad_input(table.file, 0, problem)
        table.require_rest("label", "label, class, category, target, text or caption")
        found = list(map(self._label_in, table.sample))
        self._unlabelled = kind is None and 2 * sum(map(bool, found)) <= len(found) and not any(found[:1])
        self._numeric = are_numbers(found) if kind is None else kind == "numbers"
        self._keeps_text = not self._numeric and kind != "names"
        self._labels = None if kind == "text" else Labels(self._numeric, classes)
        self._may_be_plain = self._numeric and not (self._unlabelled or table.columns or classes)
        self._expected = "a path and an integer label" if self._numeric else "a path and a label"
        is_text = kind == "text" or (kind is None and re.fullmatch(_TEXT, table.heading_of("label")))
        self.says_classes = table.heading_of("label").startswith(("class", "category", "类别"))
        self.has_class_names = not (self._numeric or self._unlabelled or is_text)

    def read(self) -> ImageRecords:
        table, records = self._table, self._records
        for first, block in table.blocks():
            may_be_plain = self._may_be_plain and table.is_past_header(first)
            if may_be_plain and (plain := read_plain(block, table.separator)):
                records.paths.extend(plain.paths, plain.path_lengths)
                records.labels.frombytes(plain.labels.tobytes())
                records.lines.frombytes((first + plain.line_offsets).astype(np.uint32).tobytes())
                continue
            for number, line in table.rows_in(first, block):
                try:
                    self._add(number, line)
                except BadInput as error:
                    refuse(error)
        if self._labels:
            records.classes = self._labels.settle(records.labels)
        return records

    def _label_in(self, row: tuple[int, str]) -> str:
        try:
            return self._table.named(*row).get("label", "")
        except BadInput:
            return ""

    def _add(self, number: int, line: str) -> None:
        table, records = self._table, self._records
        fields = table.named(number, line)
        path, label = fields["path"], fields.get("label", "")
        if self._unlabelled:
            if label and paths.has_suffix(path, IMAGE_SUFFIXES):
                advice = "The first record has no label: does it lack one?"
                raise line_error(table.file, number, "a path alone", line, advice)
            path = line if label else path
        elif "\t" in label and not table.columns:
            advice = "More than two columns need a header, or columns=, that names them."
            raise line_error(table.file, number, self._expected, line, advice)
        elif not path or (self._labels and not label):
            raise line_error(table.file, number, self._expected, line)
        value = None
        if self._labels and not self._unlabelled:
            name = label.rstrip(SEPARATORS + " ").strip("\"'") if self._numeric else label
            value = self._number_of(name, number, line)
        table.require_path(number, line, path, records.root, "an image's path")
        records.add_path(path, number)
        if value is not None:
            records.labels.append(value)
        if self._keeps_text:
            records.texts.append(label)

    def _number_of(self, label: str, number: int, line: str) -> int:
        assert self._labels
        try:
            return self._labels.number_of(label, self._table.file, number, line, self._expected)
        except BadInput as error:
            if not error.finding.text.endswith("is no integer."):
                raise
            advice = (
                f'The label {excerpt(label, 40)!r} is no integer. To keep it, pass labels="names" or "text".'
            )
            raise line_error(self._table.file, number, self._expected, line, advice) from None
