"""Finding the files that a list names, or that a folder holds."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from headrace.core.errors import printable
from headrace.sources.records import Records, StrPath

T = TypeVar("T")

# What archivers and file managers leave behind, besides names that start with a dot.
_LITTER = frozenset({"__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini"})
_READERS, _PER_READER = 4, 256
_FOLDERS_UP = 4


class Listing:
    """The files under `top` whose names end in `suffixes`. It counts the others."""

    def __init__(self, top: str, suffixes: Sequence[str]) -> None:
        self._top = top
        self._suffixes = tuple(suffixes)
        self.others = 0
        self.first_other = ""

    def entries(self, relative: str = "") -> tuple[list[str], list[str]]:
        """The files and the subfolders, sorted and relative to `top`."""
        files, folders = [], []
        with os.scandir(os.path.join(self._top, relative)) as entries:
            for entry in entries:
                path = os.path.join(relative, entry.name)
                if entry.name.startswith(".") or entry.name in _LITTER:
                    continue
                if entry.is_dir():
                    folders.append(path)
                elif entry.name.lower().endswith(self._suffixes):
                    files.append(path)
                else:
                    self.others, self.first_other = self.others + 1, self.first_other or path
        return sorted(files), sorted(folders)

    def walk(self, relative: str = "", ancestors: tuple[str, ...] = ()) -> Iterator[str]:
        folder = os.path.join(self._top, relative)
        real = os.path.realpath(folder)
        if real in ancestors or (relative and real == os.path.realpath(self._top)):
            raise ValueError(f"{printable(folder)} links back to a folder that contains it")
        files, folders = self.entries(relative)
        yield from files
        for below in folders:
            yield from self.walk(below, (*ancestors, real))


def folder_of(file: str) -> str:
    return os.path.dirname(os.path.abspath(file))


def find_root(root: StrPath | None, file: str, paths: Iterable[str], likely: Iterable[str] = ()) -> str:
    """Where relative paths start: the list's folder unless some of `paths` exist only under another."""
    if root is not None:
        return os.path.abspath(root)
    own, some = folder_of(file), [path.replace("\\", "/") for path in paths]
    above = map(str, Path(own).parents[:_FOLDERS_UP])
    for folder in (own, *likely, os.getcwd(), *above):
        if any(os.path.isfile(os.path.join(folder, path)) for path in some):
            return os.path.abspath(folder)
    return own


def spread(records: Records, count: int = 200) -> list[str]:
    """Paths from all over a list, in case only a part of its files is there."""
    return [records.paths[i] for i in range(0, len(records), len(records) // count + 1)]


def for_each(read: Callable[[int], T], indices: Sequence[int]) -> Iterator[T]:
    """In order, and in a few threads, which hides the latency of slow storage."""
    parts = [indices[start : start + _PER_READER] for start in range(0, len(indices), _PER_READER)]
    with ThreadPoolExecutor(_READERS) as pool:
        for first in range(0, len(parts), 4 * _READERS):
            for results in pool.map(lambda part: list(map(read, part)), parts[first : first + 4 * _READERS]):
                yield from results
