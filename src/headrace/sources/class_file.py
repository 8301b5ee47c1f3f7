"""A file of class names: one on each line, with or without its number, or JSON."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from headrace.io import paths
from headrace.parsing.cells import LABEL_HEADINGS, QUOTED, plain_name
from headrace.parsing.findings import bad_input
from headrace.parsing.json_file import JsonReader
from headrace.parsing.reader import read_lines

_NUMBER, _NAME, _BETWEEN = r'"?(?P<number>\d{1,9})(?:\.0)?"?', r"(?P<name>.+?)", r"(?:\s*[,;|:]\s*|\s+)"
_NUMBERED = re.compile(_NUMBER + _BETWEEN + _NAME, re.ASCII), re.compile(_NAME + _BETWEEN + _NUMBER, re.ASCII)
_HEADING = re.compile("|".join((*LABEL_HEADINGS, "names?")))


def read_class_file(file: str, encoding: str | None) -> list[str]:
    lines = [line for _, line in read_lines(file, encoding) if not line.startswith(("# ", "sep="))]
    # A lone comma may be a class, of characters.
    has_cells = any(len(line) > 1 and re.search("[,;]", line) for line in lines)
    lines = [line for line in lines if line != '""' and (line.strip(',;" \t') or not has_cells)]
    if re.match(r'[\[{]\s*"', "".join(lines[:2])):
        return _from_json(file, encoding)
    lines = [line.rstrip(",;").rstrip() for line in lines] if all(x[-1] in ",;" for x in lines) else lines
    for form in _NUMBERED:
        found = [form.fullmatch(line) for line in lines]
        first = next((number for number, match in enumerate(found) if match), 0)
        if first and len(found) > first + 1 and re.search("[\t,;|]", lines[first - 1]):
            found = found[first:]  # a header, and any title above it
        pairs = [(int(match["number"]), _unquoted(match["name"])) for match in found if match]
        if len(pairs) == len(found) and (names := _in_order(pairs)):
            return names
    has_header = (
        lines and paths.has_suffix(file, ".csv") and _HEADING.fullmatch(plain_name(_unquoted(lines[0])))
    )
    return list(map(_unquoted, lines[bool(has_header) :]))


def _from_json(file: str, encoding: str | None) -> list[str]:
    document = JsonReader(file, encoding)
    content = document.value()
    document.require_end()
    if isinstance(content, list) and all(isinstance(name, str) for name in content):
        return content
    items = content.items() if isinstance(content, dict) else ()
    pairs = [
        (b, a) if isinstance(b, int) else (int(a) if a.isdecimal() and len(a) < 10 else -1, b)
        for a, b in items
    ]
    if not (names := _in_order(pairs)):
        raise bad_input(file, 0, "expected a list of class names, or names and their numbers from 0")
    return names


def _in_order(pairs: Sequence[tuple[int, Any]]) -> list[str]:
    """Empty unless they count different names from 0. In "grade 0" and "grade 1" the number is the name."""
    names = dict(pairs)
    is_counted = sorted(names) == list(range(len(pairs))) and all(isinstance(n, str) for n in names.values())
    is_one_name = is_counted and len(names) > 1 and len(set(names.values())) == 1
    return [names[number] for number in range(len(pairs))] if is_counted and not is_one_name else []


def _unquoted(name: str) -> str:
    return quoted[1].replace('""', '"') if (quoted := QUOTED.fullmatch(name)) else name
