"""PaddleOCR's detection lists: a path, a tab, and JSON with the outline and the text of each region."""

from __future__ import annotations

import itertools
import json
import re
from typing import Any

from headrace.io import paths
from headrace.parsing.cells import cells_of
from headrace.parsing.findings import BadInput, line_error, refuse
from headrace.parsing.reader import read_lines
from headrace.parsing.table import IMAGE_SUFFIXES
from headrace.sources.detection.collector import Collector
from headrace.sources.detection.forms import OUTLINED
from headrace.sources.labels import Labels

_EXPECTED = 'a path, a tab, and a list such as [{"transcription": "a", "points": [[1, 2], [8, 2], [8, 5]]}]'
_REGIONS = re.compile(r"""\[\s*\{.*["']points["']""")
_LINE = re.compile(r"(.+?)\s+(\[\s*[{\]].*)")
_UNREADABLE = ("###", "*")
_LOOKED_AT = 200


def is_ocr_list(file: str, encoding: str | None) -> bool:
    return any(_REGIONS.search(line) for _, line in itertools.islice(read_lines(file, encoding), _LOOKED_AT))


def read_regions(file: str, boxes: Collector, classes: tuple[str, ...], encoding: str | None) -> None:
    records, labels = boxes.records, Labels(False, classes)
    texts = boxes.keep_texts()
    for number, line in read_lines(file, encoding):
        if line.startswith("# "):
            continue
        try:
            path, regions = _parse(file, number, line)
            numbers = [labels.number_of(name, file, number, line, _EXPECTED) for _, name, _, _ in regions]
        except BadInput as error:
            refuse(error)
            continue
        index = records.listed_image(path, number)
        for (corners, _, text, is_difficult), label in zip(regions, numbers, strict=True):
            boxes.add(index, corners, label, number, (0, is_difficult), OUTLINED)
            texts.append(text)
    records.classes = labels.settle(boxes.labels)


def _parse(file: str, number: int, line: str) -> tuple[str, list[tuple[list[float], str, str, bool]]]:
    # A spreadsheet puts quotes round the JSON, and doubles those in it.
    plain = "\t".join(cells_of(line, "\t")) if line.endswith('"') else line
    if not (parts := _LINE.fullmatch(plain)) or not paths.has_suffix(parts[1].strip('"'), IMAGE_SUFFIXES):
        raise line_error(file, number, _EXPECTED, line)
    try:
        return parts[1].strip('"'), list(map(_region, json.loads(parts[2])))
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError) as error:
        cause = f"A region lacks {error}." if isinstance(error, KeyError) else f"({error})"
        raise line_error(file, number, _EXPECTED, line, cause) from None


def _region(entry: Any) -> tuple[list[float], str, str, bool]:
    """Its box, its class, its text, and whether it is to be ignored."""
    xs, ys = zip(*((float(x), float(y)) for x, y in entry["points"]), strict=True)
    text = str(entry.get("transcription", ""))
    # Sets for extracting fields from forms give each region a class.
    name = next((str(entry[key]) for key in ("label", "key_cls") if str(entry.get(key)) != "None"), "text")
    is_difficult = text in _UNREADABLE or entry.get("difficult") is True
    return [min(xs), min(ys), max(xs), max(ys)], name, text, is_difficult
