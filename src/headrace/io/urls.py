"""Tells a URL from a path, and takes it apart."""

from __future__ import annotations

import re
from typing import Any, TypeGuard

_URL = re.compile(r"(\w+::)*[a-zA-Z][\w+.-]+://")
_HTTP_PARTS = re.compile(r"(\w+://[^/?#]*)([^?#]*)(.*)", re.DOTALL)
# An archive's members, as in zip://a/b.jpg::s3://bucket/c.zip, have no host.
_PARTS = re.compile(r"(.*?://(?:(?=.*::.*://)|[^/]*))(.*?)(::.*://.*|)", re.DOTALL)
_LINKS = re.compile(r"^(?!https?://).*?::(?=[a-zA-Z][\w+.-]+://(?!.*::[\w+.-]+://))", re.DOTALL)
# A password may hold a slash. Elsewhere than in HTTP, a question mark may be part of a name.
_SECRET = re.compile(r"(?i:https?)://[^?]*\?.|.*\?[^?=]+=|[^:]*://(?:[^/]*|[^/:\[]*:(?!\d+/).*)@")


def is_url(path: Any) -> TypeGuard[str]:
    return isinstance(path, str) and "://" in path and _URL.match(path) is not None


def is_http(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def has_secret(text: str) -> bool:
    """Whether it is a URL with a user, a password or a query."""
    return is_url(text) and _SECRET.match(outermost(text)) is not None


def outermost(url: str) -> str:
    """The URL that storage is asked for: of zip://a::s3://bucket/b.zip, the archive's."""
    return _LINKS.sub("", url, count=1) if "::" in url else url


def url_in(record: Any) -> str | None:
    """The URL that a record's file has yet to be read from, if there is one."""
    if isinstance(record, dict):
        record = None if "bytes" in record else record.get("path")
    elif isinstance(record, (tuple, list)) and record:
        record = record[0]
    return record if is_url(record) else None


def split_url(url: str) -> tuple[str, str, str]:
    """The protocol with the bucket or host, the path, and what follows: a query, or an archive's URL."""
    found = (_HTTP_PARTS if is_http(url) else _PARTS).fullmatch(url)
    assert found
    return found[1], found[2], found[3]
