"""The shards that a pattern, a folder or a list names."""

from __future__ import annotations

import errno
import glob
import os
import re
from collections.abc import Iterator

from headrace.core.errors import printable
from headrace.files import paths
from headrace.files.urls import is_url
from headrace.sources.records import StrPath

_SUFFIXES = ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz"
_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")
_MOST_SHARDS = 10_000_000


def shards_named(pattern: str, root: StrPath | None) -> list[str]:
    if pattern.startswith("pipe:"):
        raise ValueError("a pipe: command is never run. Name the shards, such as s3://bucket/{000..099}.tar")
    start = "" if root is None else os.fspath(root)
    whole = paths.join(start, pattern)
    names = [pattern] if not is_url(whole) and os.path.exists(whole) else _expanded(pattern)
    shards = []
    for name in (paths.join(start, name) for name in names):
        if not (found := _found(name)):
            raise ValueError(
                f"{printable(name)} names no shards: no file there ends in {', '.join(_SUFFIXES)}"
            )
        shards += found
    return shards


def _expanded(pattern: str) -> Iterator[str]:
    if not (braces := _BRACES.search(pattern)):
        yield pattern
        return
    first, last, choices = braces.groups()
    if not choices and not 0 <= int(last) - int(first) <= _MOST_SHARDS:
        raise ValueError(f"the range in {printable(pattern)} must rise, by at most {_MOST_SHARDS:,}")
    parts = (
        choices.split(",")
        if choices
        else (str(n).zfill(len(first)) for n in range(int(first), int(last) + 1))
    )
    for part in parts:
        yield from _expanded(pattern[: braces.start()] + part + pattern[braces.end() :])


def _found(name: str) -> list[str]:
    """A remote shard is not looked for yet: there may be a hundred thousand."""
    if not is_url(name):
        name = os.path.abspath(name)
        if os.path.exists(name):
            return _archives_in(name) if os.path.isdir(name) else [name]
        if "*" not in name:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
        return sorted(glob.glob("*".join(map(glob.escape, name.split("*"))), recursive=True))
    if "*" not in paths.without_query(name):
        may_be_folder = paths.can_list(name) and not paths.has_suffix(name, _SUFFIXES)
        return _archives_in(name) if name.endswith("/") or (may_be_folder and paths.isdir(name)) else [name]
    if not paths.can_list(name):
        raise ValueError(f"HTTP cannot search for {printable(name)}: write a range, such as {{000..099}}")
    from headrace.files import objects

    return objects.wait_for(objects.glob(name))


def _archives_in(folder: str) -> list[str]:
    names = sorted(name for name, _ in paths.entries(folder) if not name.startswith("."))
    return [paths.join(folder, name) for name in names if name.lower().endswith(_SUFFIXES)]
