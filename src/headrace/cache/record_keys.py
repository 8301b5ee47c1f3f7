"""What a cached sample is filed under: its record, and the state of the files that the record names."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace.cache import mapping
from headrace.cache.fingerprint import fingerprint_of_record
from headrace.core.nest import is_flat

_LONGEST_PATH = 4096
_DEEPEST = 4


def stamp_of(path: str) -> list[int] | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def stamps_of(paths: list[str]) -> list[list[int] | None]:
    """The native one lets go of the GIL once for all of them."""
    return mapping.stamps_of(paths) if mapping.AVAILABLE and paths else list(map(stamp_of, paths))


def identity_of(record: Any, stamps: list[Any]) -> bytes:
    """A key is a digest of this."""
    is_plain = type(record) is dict and is_flat(record.values()) and "bytes" not in record
    content = record if is_plain or type(record) in (str, int) else fingerprint_of_record(record)
    return ascii((content, list(filter(None, stamps)))).encode()


def paths_in(record: Any, depth: int = _DEEPEST) -> list[str]:
    """Whatever could be one: a string that names no file adds nothing to a key."""
    found = []
    for value in record.values() if type(record) is dict else [record]:
        if isinstance(value, str):
            if len(value) < _LONGEST_PATH and ("." in value or "/" in value):
                found.append(str(value))
        elif isinstance(value, (int, float, np.ndarray)) or not depth:
            continue
        elif isinstance(value, os.PathLike):
            found.append(os.fsdecode(value))
        else:
            fields = value if isinstance(value, (Mapping, tuple, list)) else getattr(value, "__dict__", ())
            for part in fields.values() if isinstance(fields, Mapping) else fields:
                found += paths_in(part, depth - 1)
    return found
