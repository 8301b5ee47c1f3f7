"""The shards that a pattern, a folder or a list names."""

from __future__ import annotations

import errno
import glob
import itertools
import os
import re

from braceexpand import braceexpand

from headrace.core.errors import printable
from headrace.io import paths
from headrace.io.urls import is_url
from headrace.sources.records import StrPath

_RANGE = re.compile(r"\{(-?\d+)\.\.(-?\d+)")
_MOST_SHARDS = 1_000_000


def shards_named(pattern: str, root: StrPath | None, suffixes: tuple[str, ...]) -> list[str]:
    if pattern.startswith("pipe:"):
        raise ValueError("a pipe: command is never run. Name the shards, such as s3://bucket/{000..099}.tar")
    start = "" if root is None else os.fspath(root)
    whole = paths.join(start, pattern)
    names = [pattern] if not is_url(whole) and os.path.exists(whole) else _expanded(pattern)
    shards = []
    for name in (paths.join(start, name) for name in names):
        if not (found := _found(name, suffixes)):
            raise ValueError(
                f"{printable(name)} names no shards: no file there ends in {', '.join(suffixes)}"
            )
        shards += found
    return shards


def _expanded(pattern: str) -> list[str]:
    """A URL's query stays as it is, unless it has the only range."""
    name = paths.without_query(pattern)
    name = pattern if "{" not in name and _RANGE.search(pattern) else name
    query = pattern[len(name) :]
    # The library lays out each range before it yields anything.
    if sum(abs(int(last) - int(first)) for first, last in _RANGE.findall(name)) < _MOST_SHARDS:
        try:
            names = list(itertools.islice(braceexpand(name, escape=False), _MOST_SHARDS + 1))
        except ValueError:  # a brace that is not closed is part of the name
            return [pattern]
        if len(names) <= _MOST_SHARDS:
            return [name + query for name in names]
    raise ValueError(f"{printable(pattern)} names more than {_MOST_SHARDS:,} shards")


def _found(name: str, suffixes: tuple[str, ...]) -> list[str]:
    """A remote shard is not looked for yet: there may be a hundred thousand."""
    if not is_url(name):
        name = os.path.abspath(name)
        if os.path.exists(name):
            return _files_in(name, suffixes) if os.path.isdir(name) else [name]
        if "*" not in name:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
        return sorted(glob.glob("*".join(map(glob.escape, name.split("*"))), recursive=True))
    if "*" not in paths.without_query(name):
        may_be_folder = paths.can_list(name) and not paths.has_suffix(name, suffixes)
        is_folder = name.endswith("/") or (may_be_folder and paths.isdir(name))
        return _files_in(name, suffixes) if is_folder else [name]
    if not paths.can_list(name):
        raise ValueError(f"HTTP cannot search for {printable(name)}: write a range, such as {{000..099}}")
    from headrace.io import objects

    return objects.wait_for(objects.glob(name))


def _files_in(folder: str, suffixes: tuple[str, ...]) -> list[str]:
    names = sorted(name for name, _ in paths.entries(folder) if not name.startswith("."))
    return [paths.join(folder, name) for name in names if name.lower().endswith(suffixes)]
