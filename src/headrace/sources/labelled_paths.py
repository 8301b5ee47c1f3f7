"""Lists with a path and a label on each line."""

from __future__ import annotations

import csv
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal

from headrace.sources.text import line_error, read_lines

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".jp2", ".tga"),
)
_SUFFIX = re.compile("(?:" + "|".join(map(re.escape, IMAGE_SUFFIXES)) + r")(?=$|[\s,;|\"'])", re.IGNORECASE)
_PATH_HEADING = re.compile(
    r"((image|img|file)[ _]?)*(path|name|id)?s?|fname|图片|图片路径|路径|文件名", re.IGNORECASE
)
_LABEL_HEADING = re.compile(
    r"(label|class|target|category)s?([ _]?(id|index|idx))?|y|标签|类别", re.IGNORECASE
)
_NUMBER = re.compile(r"[+-]?\d{1,18}(\.\d*)?([eE][+-]?0?\d)?")
_TRAILING_NUMBER = re.compile(r"[\s,;|][+-]?\d+$")
_SEPARATORS = "\t,;|"
_HEADER_WITHIN = 10


@dataclass(frozen=True)
class _Layout:
    separator: str  # a space stands for any run of blanks
    columns: int = 2
    path: int = 0
    label: int = 1


def labelled_paths(file: str, encoding: str | None) -> Iterator[tuple[int, str, int | None]]:
    """The line number, path and label of each record. Either every label is None, or none is."""
    lines = ((number, line) for number, line in read_lines(file, encoding) if not _is_filler(line))
    start = list(itertools.islice(lines, _HEADER_WITHIN))
    if not start:
        return
    layout, skipped = _find_layout([line for _, line in start])
    plain = layout == _Layout(layout.separator)
    for number, line in itertools.chain(start[skipped:], lines):
        path, _, label = line.rpartition(layout.separator)
        usual = plain and label.isdecimal() and len(label) < 19 and layout.separator not in path
        if usual and path.lower().endswith(IMAGE_SUFFIXES):
            yield number, path, int(label)
        else:
            yield number, *_parse(file, number, line, layout)


def _is_filler(line: str) -> bool:
    """A spreadsheet's empty row, or a comment."""
    if line[0] == "#":
        return line.startswith("# ") or not _SUFFIX.search(line)
    return line[0] in ',;|"' and not line.strip(',;|" \t')


def _find_layout(lines: list[str]) -> tuple[_Layout, int]:
    """The layout, and how many lines are a header and its title."""
    for count, line in enumerate(lines, 1):
        if _SUFFIX.search(line):
            break
        if (
            _PATH_HEADING.fullmatch(_unquoted(line))
            and count == 1
            and lines[-1].lower().endswith(IMAGE_SUFFIXES)
        ):
            return _Layout("\t", columns=1), count
        for separator in (*_SEPARATORS, " "):
            names = line.split() if separator == " " else _fields(line, separator)
            paths = [i for i, name in enumerate(names) if name and _PATH_HEADING.fullmatch(name)]
            labels = [i for i, name in enumerate(names) if _LABEL_HEADING.fullmatch(name)]
            # Of several, "path" beats "id", and "label" beats "class".
            paths.sort(
                key=lambda i: (
                    "path" not in names[i].lower(),
                    "file" not in names[i].lower(),
                    "id" in names[i].lower(),
                )
            )
            labels.sort(
                key=lambda i: (not re.search("id|index", names[i].lower()), "label" not in names[i].lower())
            )
            if paths and labels and (separator != " " or paths + labels == [0, 1]):
                return _Layout(separator, len(names), paths[0], labels[0]), count
    first = next((line for line in lines if _SUFFIX.search(line)), lines[0])
    if first.strip("\"'").lower().endswith(IMAGE_SUFFIXES) and not re.match(r"\d+[\t,;]", first):
        return _Layout("\t", columns=1), 0
    suffixes = list(_SUFFIX.finditer(first))
    after_path = first[suffixes[-1].end() :] if suffixes else first
    return _Layout(next((separator for separator in _SEPARATORS if separator in after_path), " ")), 0


def _fields(line: str, separator: str) -> list[str]:
    try:
        fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return [line]
    while len(fields) > 1 and not fields[-1].strip():
        fields.pop()
    return [field.strip() for field in fields]


def _parse(file: str, number: int, line: str, layout: _Layout) -> tuple[str, int | None]:
    if layout.columns == 1:
        if "\t" in line or _TRAILING_NUMBER.search(line):
            raise line_error(
                file, number, "a path alone", line, "The first record has no label: does it lack one?"
            )
        return _unquoted(line), None
    if layout == _Layout(layout.separator):
        fields = _path_and_rest(line, layout.separator)
    else:
        fields = _fields(line, layout.separator)
    expected = "a path and an integer label"
    if not max(layout.path, layout.label) < len(fields) <= layout.columns or not fields[layout.path]:
        raise line_error(file, number, expected, line)
    label = Decimal(text) if _NUMBER.fullmatch(text := fields[layout.label]) else None
    if label is None or label != int(label) or abs(label) >= 1 << 63:
        raise line_error(file, number, expected, line, f"The label {text[:40]!r} is no integer.")
    return fields[layout.path], int(label)


def _path_and_rest(line: str, separator: str) -> list[str]:
    """Split a line of two columns, in which the path may hold the separator without quotes."""
    line = line.rstrip(_SEPARATORS + " ")
    if line.startswith('"') and separator != " ":
        return _fields(line, separator)
    blanks = separator in " \t" and "\t" not in line
    fields = line.rsplit(None, 1) if blanks or separator == " " else line.rsplit(separator, 1)
    path = _unquoted(fields[0].strip())
    # Something between an image's name and the label is a third column.
    if "\t" in path or (_SUFFIX.search(path) and not path.lower().endswith(IMAGE_SUFFIXES)):
        return [line]
    return [path, *(_unquoted(field.strip()) for field in fields[1:])]


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text
