"""Where JPEGs' entropy indexes are kept: in HEADRACE_CACHE, or else in the loader's notes.

A key is made of the file's content, so no change goes unnoticed. An empty index says that none can be made.
"""

from __future__ import annotations

import functools
import os

import xxhash

from headrace.cache.disk_store import DiskStore
from headrace.core.context import Context
from headrace.core.errors import printable
from headrace.vision import native

VERSION = 1


class Indexes:
    """For one call's files, which it tells apart by number."""

    def __init__(self, context: Context) -> None:
        folder = os.environ.get("HEADRACE_CACHE")
        self._context, self._store = context, _store(folder, os.getpid()) if folder else None
        self._stored_keys: dict[int, bytes] = {}
        self.are_stored = self._store is not None

    def find(self, number: int, data: bytes | bytearray) -> tuple[bytes, bytes | None]:
        """The file's key among the notes, and its index."""
        if (index := self.stored(number, data)) is not None:
            return b"", index
        key, notes = native.key_of(data), self._context.notes
        return key, notes.get(key) if notes else None

    def stored(self, number: int, data: bytes | bytearray) -> bytes | None:
        if not self._store:
            return None
        key = self._stored_keys[number] = xxhash.xxh3_128_digest(data)
        return None if (index := self._store.get(key)) is None else bytes(index)

    def keep(self, number: int, key: bytes, index: bytes) -> None:
        if store := self._store:
            store.put(self._stored_keys[number], [index])
            if not store.trouble:
                return
            self._context.notice(
                f"cannot write to HEADRACE_CACHE, {printable(os.path.dirname(store.folder))} "
                f"({store.trouble.strerror}). Training goes on, and keeps what fits of the JPEG index "
                "in memory."
            )
        if self._context.notes:
            self._context.notes.add(key, index)


@functools.lru_cache(maxsize=2)
def _store(folder: str, process: int) -> DiskStore:
    return DiskStore(os.path.join(os.path.abspath(os.path.expanduser(folder)), f"jpeg-index-v{VERSION}"))
