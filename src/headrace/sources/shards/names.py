"""The shards that a pattern, a folder or a list names."""

from __future__ import annotations

import errno
import glob
import os
import re
from collections.abc import Iterator

from headrace.core.errors import printable
from headrace.files.urls import is_http, is_url

_SUFFIXES = ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz"
_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")
_MOST_SHARDS = 10_000_000


def shards_named(pattern: str) -> list[str]:
    if pattern.startswith("pipe:"):
        raise ValueError(
            "a pipe: command is never run. Name the shards themselves, such as s3://bucket/{000..099}.tar"
        )
    is_literal = not is_url(pattern) and os.path.exists(pattern)
    shards = [shard for name in ([pattern] if is_literal else _expanded(pattern)) for shard in _found(name)]
    if not shards:
        raise ValueError(
            f"{printable(pattern)} names no shards: no file there ends in {', '.join(_SUFFIXES)}"
        )
    return shards


def _expanded(pattern: str) -> Iterator[str]:
    if not (braces := _BRACES.search(pattern)):
        yield pattern
        return
    first, last, choices = braces.groups()
    if not choices and int(last) - int(first) > _MOST_SHARDS:
        raise ValueError(f"{printable(pattern)} names more than {_MOST_SHARDS:,} shards")
    parts = (
        choices.split(",")
        if choices
        else (str(n).zfill(len(first)) for n in range(int(first), int(last) + 1))
    )
    for part in parts:
        yield from _expanded(pattern[: braces.start()] + part + pattern[braces.end() :])


def _found(name: str) -> list[str]:
    if is_url(name):
        return _found_remotely(name)
    name = os.path.abspath(name)
    if os.path.isdir(name):
        return _archives_in(name, os.listdir(name), os.sep)
    if os.path.exists(name):
        return [name]
    if "*" in name:
        return sorted(glob.glob(name, recursive=True))
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)


def _found_remotely(url: str) -> list[str]:
    from headrace.files import objects

    if is_http(url):
        if "*" in url.partition("?")[0]:
            raise ValueError(
                f"HTTP has no folders to search for {printable(url)}: write a range, such as {{000..099}}"
            )
        return [url]
    if "*" in url:
        return objects.wait_for(objects.glob(url))
    if url.lower().endswith(_SUFFIXES):
        return [url]
    return _archives_in(url.rstrip("/"), [name for name, _ in objects.wait_for(objects.entries(url))], "/")


def _archives_in(folder: str, names: list[str], separator: str) -> list[str]:
    return [
        folder + separator + name
        for name in sorted(names)
        if name.lower().endswith(_SUFFIXES) and name[0] != "."
    ]
