"""Requests to remote storage. They run on fsspec's event loop, so that many can be in flight."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import re
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import IO, Any, TypeVar

from headrace.core.sizes import KiB, MiB
from headrace.io.failures import NoRanges, changed
from headrace.io.replies import Part
from headrace.io.stamp import Stamp
from headrace.io.stores import store_for
from headrace.io.stores.base import HEAD_BYTES as HEAD_BYTES
from headrace.io.stores.base import MOST_IN_FLIGHT as MOST_IN_FLIGHT
from headrace.io.stores.base import Page
from headrace.io.waiting import awaited

T = TypeVar("T")

_OLDEST_FSSPEC = 2025, 3, 2
_ATTEMPT_SECONDS, _SLOWEST_BYTES_PER_SECOND = 60, 100 * KiB
_DOWNLOAD_PIECE, _DOWNLOADS_AT_ONCE = 4 * MiB, 4


def start(request: Coroutine[Any, Any, T]) -> Future[T]:
    try:
        _require_fsspec()
    except ImportError:
        request.close()
        raise
    from fsspec.asyn import get_loop

    return asyncio.run_coroutine_threadsafe(request, get_loop())


def wait_for(request: Coroutine[Any, Any, T]) -> T:
    return awaited(start(request)).result()


async def head(
    url: str, most: int = HEAD_BYTES, may_grow: Callable[[int], bool] = lambda size: False
) -> Part:
    """Up to `most` bytes, or the whole object if `may_grow` agrees to its size.

    The size is None if it cannot be known without reading all of the object.
    """
    part = Part(b"", None)
    with contextlib.suppress(NoRanges):
        part = await _read(url, 0, most)
        if part.size is not None and len(part.data) < part.size:
            stop = part.size if part.size <= most or may_grow(part.size) else most
            part = part._replace(data=part.data + await read(url, len(part.data), stop, part))
    return part


async def read(url: str, start: int, stop: int, known: Part) -> bytes:
    """All of those bytes, of the version that `known` is a part of. A server may send a few at a time."""
    pieces = []
    while start < stop:
        part = await _read(url, start, stop)
        require_same(url, known, part)
        if not part.data:
            raise changed(url)
        pieces.append(part.data)
        start += len(part.data)
    return b"".join(pieces)


def require_same(url: str, known: Part, part: Part) -> None:
    is_resized = None not in (known.size, part.size) and known.size != part.size
    if is_resized or known.version not in (None, part.version):
        raise changed(url)


async def download(url: str, file: IO[bytes]) -> Part:
    """Write the whole object to an empty file. The result holds no data."""

    async def from_its_start() -> Part:
        file.seek(0)
        file.truncate()
        return await store.start_download(file)

    known = await (store := store_for(url)).ask(from_its_start, None)
    if known.size is None:
        while (part := await _read(url, file.tell(), file.tell() + _DOWNLOAD_PIECE)).data:
            require_same(url, known, part)
            file.write(part.data)
    starts = range(file.tell(), known.size or 0, _DOWNLOAD_PIECE)
    for first in range(0, len(starts), _DOWNLOADS_AT_ONCE):
        some = starts[first : first + _DOWNLOADS_AT_ONCE]
        reads = (read(url, at, min(at + starts.step, starts.stop), known) for at in some)
        file.writelines(await asyncio.gather(*reads))
    return known._replace(size=file.tell())


async def look(url: str) -> None:
    """Raises FileNotFoundError only if the storage says so, and IsADirectoryError for a folder."""
    with contextlib.suppress(NoRanges):
        await (store := store_for(url)).ask(store.look, _ATTEMPT_SECONDS)


async def entries(url: str) -> list[tuple[str, bool]]:
    """The names in a folder, each with whether it is a folder."""
    return await (store := store_for(url)).ask(store.entries, None)


async def glob(pattern: str) -> list[str]:
    return await (store := store_for(pattern)).ask(store.glob, None)


async def stamp_of(url: str) -> Stamp | None:
    return await (store := store_for(url)).ask(store.stamp, _ATTEMPT_SECONDS)


async def stamps_in(folder: str, start: str) -> Page:
    """The first page starts at ""."""
    return await (store := store_for(folder)).ask(lambda: store.stamps(start), None)


async def _read(url: str, start: int, stop: int) -> Part:
    seconds = _ATTEMPT_SECONDS + (stop - start) / _SLOWEST_BYTES_PER_SECOND
    return await (store := store_for(url)).ask(lambda: store.read(start, stop), seconds)


@functools.cache
def _require_fsspec() -> None:
    try:
        from fsspec import __version__ as version
    except ModuleNotFoundError:
        raise ModuleNotFoundError(
            "reading from a URL needs fsspec: pip install fsspec aiohttp, and s3fs for s3://", name="fsspec"
        ) from None
    if tuple(map(int, re.findall(r"\d+", version))) < _OLDEST_FSSPEC:
        oldest = ".".join(map(str, _OLDEST_FSSPEC))
        raise ImportError(f"fsspec {version} hangs in a forked process: pip install 'fsspec>={oldest}'")
