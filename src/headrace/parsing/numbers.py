"""Numbers as people and spreadsheets write them."""

from __future__ import annotations

import re
from decimal import Decimal

_NUMBER = re.compile(r"[+-]?(\d{1,18}([.,]\d*)?|\.\d+)([eE][+-]?0?\d\d?)?", re.ASCII)


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def as_number(text: str) -> float | None:
    """A comma inside one field is a decimal comma."""
    return float(text.replace(",", ".")) if is_number(text) else None


def as_integer(text: str) -> int | None:
    # "1,000" and "1.000" are one to some writers and a thousand to others.
    if not is_number(text) or re.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]000", text):
        return None
    number = Decimal(text.replace(",", "."))
    return int(number) if abs(number) < 1 << 63 and number == int(number) else None


def numbers_in(line: str) -> list[float] | None:
    """A row of numbers under any separator. Commas are decimal if blanks or semicolons part them alone."""
    line = line.replace('"', "").strip(",; ")
    fields = re.split(r"[\s;]+", line)
    if len(fields) == 1 or not all(map(is_number, fields)):
        fields = re.split(r"[\s;,]+", line)
    return [float(field.replace(",", ".")) for field in fields] if all(map(is_number, fields)) else None
