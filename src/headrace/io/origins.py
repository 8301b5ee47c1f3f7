"""Which servers the user has named. Credentials that are configured for a whole protocol go only to those.

An origin is a scheme, a host and a port. Nothing is ever named by the content of a file or by a redirection.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

from headrace.io.urls import is_url, outermost, split_url

_DEFAULT_PORTS = {"http": 80, "https": 443}
# A list of images from all over the web has millions.
_MOST_LISTED = 10_000

named: set[str] = set()
_listed: set[str] = set()


def origin_of(url: str) -> str:
    """Empty if it is malformed."""
    return _origin(split_url(outermost(url))[0])


@functools.lru_cache(256)
def _origin(top: str) -> str:
    with contextlib.suppress(ValueError):
        parts = urlsplit(top)
        host = (parts.hostname or "").encode("idna").decode()
        port = "" if parts.port in (None, _DEFAULT_PORTS.get(parts.scheme)) else f":{parts.port}"
        return f"{parts.scheme}://{f'[{host}]' if ':' in host else host}{port}"
    return ""


def name(arguments: Iterable[Any]) -> None:
    """The user passed these to a source. Some may be URLs."""
    named.update(filter(None, map(origin_of, filter(is_url, arguments))))


def note_listed(url: str) -> None:
    """A file gave this URL, so a program that passes it on has not named it."""
    if len(_listed) < _MOST_LISTED:
        _listed.add(origin_of(url))


def name_unless_listed(url: str) -> None:
    if len(_listed) < _MOST_LISTED and origin_of(url) not in _listed:
        name([url])
