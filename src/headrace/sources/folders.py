"""Finding the files that a list names, or that a folder holds."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from headrace.core.errors import printable
from headrace.io import paths
from headrace.io.urls import is_url
from headrace.sources.guesses import first_holding
from headrace.sources.records import Records, StrPath

T = TypeVar("T")

# What archivers and file managers leave behind, besides names that start with a dot.
_LITTER = frozenset({"__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini"})
_READERS, _PER_READER = 4, 256
_REMOTE_READERS, _TASKS_AHEAD = 64, 16
_FOLDERS_UP = 4


class Listing:
    """The files under `top` whose names end in `suffixes`. It counts the others."""

    def __init__(self, top: str, suffixes: Sequence[str]) -> None:
        self._top = top
        self._suffixes = tuple(suffixes)
        self._unlisted = [top] if is_url(top) else []
        self.others = 0
        self.first_other = ""

    def entries(self, relative: str = "") -> tuple[list[str], list[str]]:
        """The files and the subfolders, sorted and relative to `top`."""
        files, folders = [], []
        for name, is_folder in paths.entries(paths.join(self._top, relative)):
            if _is_litter(name):
                continue
            path = paths.join(relative, name)
            if is_folder:
                folders.append(path)
            elif name.lower().endswith(self._suffixes):
                files.append(path)
            else:
                self.others, self.first_other = self.others + 1, self.first_other or path
        return sorted(files), sorted(folders)

    def folders(self, relative: str = "") -> list[str]:
        """The names of the subfolders, sorted."""
        found = paths.entries(paths.join(self._top, relative))
        return sorted(name for name, is_folder in found if is_folder and not _is_litter(name))

    def has_files(self, relative: str) -> bool:
        return any(Listing(paths.join(self._top, relative), self._suffixes).walk())

    def walk(self, relative: str = "", ancestors: tuple[str, ...] = ()) -> Iterator[str]:
        self._list_ahead()
        folder = paths.join(self._top, relative)
        real = paths.realpath(folder)
        if real in ancestors or (relative and real == paths.realpath(self._top)):
            raise ValueError(f"{printable(folder)} links back to a folder that contains it")
        files, folders = self.entries(relative)
        yield from files
        for below in folders:
            yield from self.walk(below, (*ancestors, real))

    def _list_ahead(self) -> None:
        """A remote tree is listed a level at a time."""
        while self._unlisted:
            paths.list_ahead(self._unlisted)
            self._unlisted = [
                paths.join(folder, name)
                for folder in self._unlisted
                for name, is_folder in paths.entries(folder)
                if is_folder and not _is_litter(name)
            ]


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name in _LITTER


def folder_of(file: str) -> str:
    """Without a URL's query, since a signature is for one object."""
    return paths.without_query(paths.dirname(paths.abspath(file)))


def folders_above(path: str, count: int) -> list[str]:
    """The nearest first, and none outside a bucket or host."""
    folders = [paths.abspath(path)]
    while len(folders) <= count and (above := paths.dirname(folders[-1])) != folders[-1]:
        folders.append(above)
    return folders[1:]


def find_root(root: StrPath | None, file: str, names: Iterable[str], likely: Iterable[str] = ()) -> str:
    """Where relative paths start: the list's folder unless some of `names` exist only under another."""
    if root is not None:
        return paths.abspath(root)
    own, is_remote = folder_of(file), is_url(file)
    some = [name.replace("\\", "/") for name in names if not (paths.isabs if is_remote else is_url)(name)]
    folders = own, *likely, *([] if is_remote else [os.getcwd()]), *folders_above(own, _FOLDERS_UP)
    return paths.abspath(first_holding(list(dict.fromkeys(folders)), some) or own)


def spread(records: Records, count: int = 200) -> list[str]:
    """Paths from all over a list, in case only a part of its files is there."""
    return [records.paths[i] for i in range(0, len(records), len(records) // count + 1)]


def for_each(read: Callable[[int], T], indices: Sequence[int], is_remote: bool) -> Iterator[T]:
    """In order, and in threads, which hides the storage's latency."""
    readers, each = (_REMOTE_READERS, 1) if is_remote else (_READERS, _PER_READER)
    pool, pending = ThreadPoolExecutor(readers), deque[Future[list[T]]]()
    failed = threading.Event()

    def read_part(part: Sequence[int]) -> list[T]:
        try:
            # In an outage, later parts would only hold up the error.
            return [] if failed.is_set() else list(map(read, part))
        except BaseException:
            failed.set()
            raise

    try:
        for start in range(0, len(indices), each):
            pending.append(pool.submit(read_part, indices[start : start + each]))
            if len(pending) >= _TASKS_AHEAD * readers:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
