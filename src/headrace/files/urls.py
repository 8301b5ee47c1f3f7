"""Tells a URL from a path."""

from __future__ import annotations

import re
from typing import Any, TypeGuard

_URL = re.compile(r"(\w+::)*[a-zA-Z][\w+.-]+://")


def is_url(path: Any) -> TypeGuard[str]:
    return isinstance(path, str) and "://" in path and _URL.match(path) is not None


def is_http(url: str) -> bool:
    return url.startswith(("http://", "https://"))
