"""The versions that headrace supports. docs/versions.md gives the same table."""

from __future__ import annotations

import multiprocessing
import platform
import re
import sys
import warnings
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np


class Range(NamedTuple):
    oldest: str
    newest: str
    # The parts that need more than the oldest, each with its own.
    parts: Mapping[str, str] = {}


SUPPORTED = {
    "Python": Range("3.10", "3.13"),
    "NumPy": Range("1.24", "2.5"),
    "Paddle": Range(
        "2.6", "3.3", {"hr.device": "3.0", "hr.op": "3.0", "fluid": "3.0", "hr.op in a graph": "3.3"}
    ),
    "torch": Range("2.4", "2.14", {"hr.op in a graph": "2.13"}),
    "JAX": Range("0.4.35", "0.12"),
}


def check(package: str, version: str) -> None:
    """Warn outside the range, where much may still work."""
    oldest, newest, _ = SUPPORTED[package]
    is_inside = _numbers(oldest) <= _numbers(version) and _numbers(version)[:2] <= _numbers(newest)
    if not is_inside and not _is_worker():
        warnings.warn(
            f"headrace supports {package} {oldest} to {newest}, and this is {version}. "
            "If something fails, try a version in that range.",
            stacklevel=2,
        )


def check_python_and_numpy() -> None:
    check("Python", platform.python_version())
    check("NumPy", np.__version__)


def lack(package: str, version: str, part: str) -> str | None:
    """Why this version cannot have the part, or None if it can. Paddle built from source says 0.0.0."""
    needed = SUPPORTED[package].parts[part]
    if _numbers(version) >= _numbers(needed) or not any(_numbers(version)):
        return None
    return f"{part} needs {package} {needed} or later, and this is {version}"


def require(package: str, version: str, part: str) -> None:
    if reason := lack(package, version, part):
        raise ImportError(reason)


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


def _is_worker() -> bool:
    """Its parent has warned already. The fork server is no child of multiprocessing's."""
    is_server = any("headrace.engine" in word for word in sys.orig_argv)
    return is_server or multiprocessing.current_process().name != "MainProcess"
