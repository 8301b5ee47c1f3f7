"""Byte counts as people write and read them."""

from __future__ import annotations

import re
from numbers import Real

KiB, MiB, GiB = 1 << 10, 1 << 20, 1 << 30

_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def parse_size(size: int | float | str, name: str = "memory") -> int:
    """Bytes from a number, or from text such as "512MiB" (powers of 1024) or "2 GB" (of 1000)."""
    count = 0.0
    if isinstance(size, str):
        if match := _SIZE.fullmatch(size):
            number, prefix, binary = match.groups()
            power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
            count = float(number) * (1024 if binary else 1000) ** power
    elif isinstance(size, Real) and not isinstance(size, bool):
        count = float(size)
    if not 1 <= count < float("inf"):
        raise ValueError(f"{name} must be a positive number of bytes or a size like '512MiB', not {size!r}")
    return int(count)


def format_size(count: float) -> str:
    for unit, name in ((GiB, "GiB"), (MiB, "MiB"), (KiB, "KiB")):
        if count >= unit:
            return f"{count / unit:.1f}".removesuffix(".0") + f" {name}"
    return f"{count:.0f} bytes"
