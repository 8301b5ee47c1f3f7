"""What the headers of an HTTP reply say, whichever client received it. They are looked up in lower case."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import NamedTuple

from headrace.io.failures import NoRanges
from headrace.io.stamp import Stamp, stamp_from

Headers = Mapping[str, str]

PARTIAL, PAST_THE_END = 206, 416
_RANGE = re.compile(r"(?:(\d+)-\d+|\*)/(?:(\d+)|\*)")


class Part(NamedTuple):
    """Some of an object's bytes, with its whole size and its version if the storage tells them."""

    data: bytes
    size: int | None
    version: str | None = None


def range_header(start: int, stop: int) -> str:
    return f"bytes={start}-{stop - 1}"


def part_in(headers: Headers, body: bytes, start: int, stop: int, is_partial: bool) -> Part:
    """A server may send more than was asked for, or less."""
    if not is_partial:
        return Part(body[start:stop], len(body), version_in(headers))
    found = _RANGE.search(headers.get("content-range", ""))
    first = int(found[1]) if found and found[1] else start
    if first > start:
        raise NoRanges("the server sends another range than it is asked for")
    if not (data := body[start - first : stop - first]) and size_in(headers) != 0:
        raise ConnectionError("the reply holds none of the range")
    return Part(data, int(found[2]) if found and found[2] else None, version_in(headers))


def past_the_end(start: int) -> Part:
    """An empty object has no range at all."""
    return Part(b"", None if start else 0)


def size_in(headers: Headers) -> int | None:
    found = _RANGE.search(headers.get("content-range", ""))
    size = (found[2] or "") if found else headers.get("content-length", "")
    return int(size) if size.isdecimal() else None


def stamp_in(headers: Headers) -> Stamp | None:
    return stamp_from(headers.get("etag"), size_in(headers), _date(headers, "last-modified"))


def version_in(headers: Headers) -> str | None:
    """A server that makes its replies on the spot may date each with the present, which tells nothing."""
    if stamp := stamp_from(headers.get("etag"), None, None):
        return stamp.version
    modified, now = _date(headers, "last-modified"), _date(headers, "date")
    is_present = modified is not None and now is not None and now - modified <= 1
    stamp = stamp_from(None, size_in(headers), None if is_present else modified)
    return stamp.version if stamp else None


def retry_after(headers: Headers) -> float:
    """In seconds. A date counts from the server's own clock."""
    if re.fullmatch(r"\d+(\.\d*)?", value := headers.get("retry-after", "").strip()):
        return float(value)
    then = _date(headers, "retry-after")
    return 0 if then is None else then - (_date(headers, "date") or time.time())


def _date(headers: Headers, name: str) -> int | None:
    with contextlib.suppress(ValueError, OverflowError):
        if date := parsedate_tz(headers.get(name, "")):
            return mktime_tz(date)
    return None
