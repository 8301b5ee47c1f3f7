"""A line's cells, and the columns that a header's cells name."""

from __future__ import annotations

import contextlib
import csv
import re
from collections.abc import Mapping, Sequence

# Each column's names as patterns, the likeliest first, in lower case and without blanks or underscores.
Headings = Mapping[str, Sequence[str]]

QUOTED = re.compile(r'"((?:[^"]|"")*)"')

_MEDIA = "(image|img|photo|picture|audio|wav|clip|file)*"
PATH_HEADINGS = (
    f"{_MEDIA}paths?|图片路径|音频路径|路径",
    f"{_MEDIA}file(name)?s?|fname|文件名",
    f"(?!name){_MEDIA}(name)?s?|图片|音频",
    "names?",
    f"{_MEDIA}ids?",
)
_LABELS = "(label|class|target|category)"
LABEL_HEADINGS = (f"{_LABELS}(id|index|idx)", "labels?|标签", f"{_LABELS}(name|e?s)?|y|类别")


def cells_of(line: str, separator: str) -> list[str]:
    """Without the empty ones at the end."""
    cells = _as_csv(line, separator) if '"' in line else None
    cells = cells or line.split(None if separator == " " else separator)
    while len(cells) > 1 and not cells[-1].strip():
        cells.pop()
    return [cell.strip() for cell in cells]


def _as_csv(line: str, separator: str) -> list[str] | None:
    """None if no CSV writer would have put the quotes so."""
    with contextlib.suppress(csv.Error):
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True))
    if (unpadded := re.sub(f'" +(?={re.escape(separator)})', '"', line)) != line:
        return _as_csv(unpadded, separator)
    return None


def plain_name(heading: str) -> str:
    return re.sub(r"[\s_-]|\(.*\)|\[.*\]", "", heading.lower())


def find_columns(header: Sequence[str], headings: Headings) -> dict[str, int]:
    names, columns = list(map(plain_name, header)), dict[str, int]()
    for column, patterns in headings.items():
        found = (i for p in patterns for i, name in enumerate(names) if name and re.fullmatch(p, name))
        if (place := next((i for i in found if i not in columns.values()), None)) is not None:
            columns[column] = place
    return columns
