"""The members of an archive, as in zip://a.jpg::https://host/b.zip.

The archive is read as any other object is, so the same retries, credentials and checks apply.
"""

from __future__ import annotations

import asyncio
import errno
import functools
import os
import shutil
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import IO, Any, TypeVar

from headrace.core.errors import printable_path
from headrace.io.failures import NoRanges, words
from headrace.io.replies import Part
from headrace.io.stamp import Stamp
from headrace.io.stores.base import Store
from headrace.io.urls import is_url

T = TypeVar("T")

_MOST_OPEN = 32


def is_in_archive(url: str) -> bool:
    return url.startswith(("zip://", "tar://", "libarchive://")) and "::" in url


class ArchiveStore(Store):
    def __init__(self, url: str) -> None:
        super().__init__(url)
        link, _, source = url.partition("::")
        self._protocol, _, self._member = link.partition("://")
        self._source = source if is_url(source) else f"file://{os.path.abspath(source)}"

    async def ask(self, request: Callable[[], Awaitable[T]], seconds: float | None) -> T:
        return await request()

    async def read(self, start: int, stop: int) -> Part:
        def read(system: Any) -> tuple[bytes, int]:
            with self._open(system) as member:
                return member.read(stop), system.size(self._member)

        if start:
            raise NoRanges("a member is unpacked from its start")
        (data, size), version = await self._in_archive(read)
        return Part(data, size, version)

    async def start_download(self, file: IO[bytes]) -> Part:
        def copy(system: Any) -> int:
            with self._open(system) as member:
                shutil.copyfileobj(member, file)
            return file.tell()

        return Part(b"", *await self._in_archive(copy))

    async def stamp(self) -> Stamp | None:
        from headrace.io import objects

        return await objects.stamp_of(self._source)

    async def glob(self) -> list[str]:
        return [f"{self._protocol}://{name}::{self._source}" for name in sorted(await self.call("glob"))]

    async def call(self, method: str, **keywords: Any) -> Any:
        return (await self._in_archive(lambda system: getattr(system, method)(self._member, **keywords)))[0]

    def path(self) -> str:
        return self._member

    def forget_listings(self) -> None:
        pass

    def _open(self, system: Any) -> Any:
        if system.info(self._member)["type"] == "directory":
            raise IsADirectoryError(f"{printable_path(self.url)}: it is a folder")
        return system.open(self._member)

    async def _in_archive(self, use: Callable[[Any], T]) -> tuple[T, str | None]:
        """With the archive's version. Its table of contents is kept for as long as that stays the same."""
        stamp = await self.stamp()
        version = stamp.version if stamp else None
        archive = _archive(self._protocol, self._source, version, os.getpid())
        result: Future[T] = Future()
        # A pool's threads would hold up the program's exit, and those of the loop have to look up hosts.
        threading.Thread(target=archive.run, args=(self, use, result), daemon=True).start()
        return await asyncio.wrap_future(result), version


class _Archive:
    def __init__(self, protocol: str, source: str) -> None:
        self._protocol, self._source = protocol, source
        self._lock = threading.Lock()
        self._file: Any = None
        self._system: Any = None

    def run(self, store: Store, use: Callable[[Any], T], result: Future[T]) -> None:
        with self._lock:
            if result.set_running_or_notify_cancel():
                try:
                    result.set_result(use(self._opened()))
                except Exception as error:
                    result.set_exception(self._worded(printable_path(store.url), error))

    def _opened(self) -> Any:
        import fsspec

        from headrace.io.remote_file import RemoteFile

        if self._system is None:
            self._file = None
            self._file = RemoteFile(self._source)
            self._system = fsspec.filesystem(self._protocol, fo=self._file)
        return self._system

    def _worded(self, name: str, error: Exception) -> Exception:
        if self._file is None:
            return error
        if failure := self._file.failure:
            self._system = None
            return failure  # type: ignore[no-any-return]
        if isinstance(error, FileNotFoundError):
            return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
        if isinstance(error, (IsADirectoryError, ImportError)) or getattr(error, "errno", None):
            return error
        return ValueError(f"cannot unpack {name}: {words(error)}")


@functools.lru_cache(_MOST_OPEN)
def _archive(protocol: str, source: str, version: str | None, process: int) -> _Archive:
    return _Archive(protocol, source)
