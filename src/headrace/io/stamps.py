"""The stamps of remote objects, each asked for once."""

from __future__ import annotations

import asyncio
import contextlib
import json
import sqlite3
import threading
import weakref
from collections.abc import Iterable
from typing import Any

import xxhash

from headrace.io import objects
from headrace.io.stamp import Stamp
from headrace.io.urls import is_http, outermost

_UNKNOWN: Any = object()


class Stamps:
    """For the threads of one process, during one run."""

    def __init__(self) -> None:
        self._known = _Table()
        # Of each folder, where its listing goes on; None once there is no more of it.
        self._next_pages = _Table()
        # Held while an object or a folder is being asked about.
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    def of(self, url: str) -> Stamp | None:
        """None if the storage gives nothing to go by. Raises as reading the object would."""
        url = outermost(url)  # an archive's members change with it
        if (stamp := self._known.get(url)) is _UNKNOWN:
            objects.wait_for(self._find(url, contextlib.nullcontext()))
            stamp = self._known.get(url)
        return Stamp(*stamp) if stamp else None

    def is_new(self, url: str) -> bool:
        """Whether it is neither known nor being asked about."""
        return (url := outermost(url)) not in self._locks and self._known.get(url) is _UNKNOWN

    async def find_all(self, urls: Iterable[str]) -> None:
        """Many at once. A failure comes up again in `of`."""
        turn = asyncio.Semaphore(objects.MOST_IN_FLIGHT)
        new = dict.fromkeys(map(outermost, filter(self.is_new, urls)))
        await asyncio.gather(*(self._find(url, turn) for url in new), return_exceptions=True)

    async def _find(self, url: str, turn: contextlib.AbstractAsyncContextManager[Any]) -> None:
        async with self._locks.setdefault(url, asyncio.Lock()), turn:
            if not is_http(url) and "::" not in url:
                await self._list_more(url)
            if self._known.get(url) is _UNKNOWN:
                self._known.add([(url, await objects.stamp_of(url))])

    async def _list_more(self, url: str) -> None:
        """One page for each object that is not known yet: a vast folder is not listed for a few files."""
        folder = url.rpartition("/")[0]
        async with self._locks.setdefault(f"{folder}/*", asyncio.Lock()):
            if self._known.get(url) is not _UNKNOWN or (start := self._next_pages.get(folder, "")) is None:
                return
            try:
                stamps, start = await objects.stamps_in(folder, start)
                self._known.add((f"{folder}/{name}", stamp) for name, stamp in stamps if stamp)
            except OSError:  # asking for the object itself says what is wrong, if anything is
                start = None
            self._next_pages.add([(folder, start)], replace=True)


class _Table:
    """SQLite's temporary database, which keeps 2 MB in memory. URLs are hashed, since they hold secrets."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._rows = sqlite3.connect("", check_same_thread=False)
        self._rows.execute("CREATE TABLE rows (key BLOB PRIMARY KEY, value TEXT) WITHOUT ROWID")
        weakref.finalize(self, self._rows.close)

    def get(self, url: str, default: Any = _UNKNOWN) -> Any:
        with self._lock:
            row = self._rows.execute("SELECT value FROM rows WHERE key = ?", [_key(url)]).fetchone()
        return json.loads(row[0]) if row else default

    def add(self, items: Iterable[tuple[str, Any]], replace: bool = False) -> None:
        rows = ((_key(url), json.dumps(value)) for url, value in items)
        with self._lock, self._rows:
            self._rows.executemany(
                f"INSERT OR {'REPLACE' if replace else 'IGNORE'} INTO rows VALUES (?, ?)", rows
            )


def _key(url: str) -> bytes:
    return xxhash.xxh3_128_digest(url.encode(errors="surrogatepass"))
