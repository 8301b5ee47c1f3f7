"""Tells a URL from a path."""

from __future__ import annotations

import re
from typing import Any, TypeGuard

_URL = re.compile(r"(\w+::)*[a-zA-Z][\w+.-]+://")


def is_url(path: Any) -> TypeGuard[str]:
    return isinstance(path, str) and "://" in path and _URL.match(path) is not None


def is_http(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def url_in(record: Any) -> str | None:
    """The URL that a record's file has yet to be read from, if there is one."""
    if isinstance(record, dict):
        record = None if "bytes" in record else record.get("path")
    elif isinstance(record, (tuple, list)) and record:
        record = record[0]
    return record if is_url(record) else None
