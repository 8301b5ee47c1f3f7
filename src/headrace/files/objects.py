"""Requests to remote storage. They run on fsspec's event loop, so that many can be in flight."""

from __future__ import annotations

import asyncio
import contextlib
import errno
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from datetime import datetime
from typing import IO, Any, NamedTuple, TypeVar

from headrace.core.sizes import KiB, MiB
from headrace.files import http
from headrace.files.retries import NoRanges, with_retries
from headrace.files.stamp import Stamp, stamp_from
from headrace.files.urls import is_http

T = TypeVar("T")

MOST_IN_FLIGHT = 96
HEAD_BYTES = 256 * KiB
_ATTEMPT_SECONDS, _SLOWEST_BYTES_PER_SECOND = 60, 100 * KiB
_DOWNLOAD_PIECE, _DOWNLOADS_AT_ONCE = 4 * MiB, 4


class Head(NamedTuple):
    """An object's first bytes, and its size if that can be known without reading all of it."""

    data: bytes
    size: int | None


def start(request: Coroutine[Any, Any, T]) -> Future[T]:
    try:
        from fsspec.asyn import get_loop
    except ModuleNotFoundError:
        request.close()
        raise ModuleNotFoundError(
            "reading from a URL needs fsspec: pip install fsspec aiohttp, and s3fs for s3://", name="fsspec"
        ) from None
    return asyncio.run_coroutine_threadsafe(request, get_loop())


def wait_for(request: Coroutine[Any, Any, T]) -> T:
    future = start(request)
    try:
        return future.result()
    finally:
        future.cancel()


async def read(url: str, start: int, stop: int) -> bytes:
    """All of those bytes, which the object is known to have."""

    async def request() -> bytes:
        data = (await _read(url, start, stop))[0]
        if len(data) != stop - start:
            raise OSError(f"{len(data):,} bytes came instead of {stop - start:,}: has it been replaced?")
        return data

    return await with_retries(url, request, _seconds_for(stop - start))


async def head(
    url: str, most: int = HEAD_BYTES, may_grow: Callable[[int], bool] = lambda size: False
) -> Head:
    """Up to `most` bytes, or the whole object if `may_grow` agrees to its size."""
    data, size = b"", None
    with contextlib.suppress(NoRanges):
        data, size = await with_retries(url, lambda: _read(url, 0, most), _seconds_for(most))
        if size is None:
            size = len(data) if len(data) < most else await size_of(url)
        if len(data) < size and may_grow(size):
            data += await read(url, len(data), size)
    return Head(data, size)


async def size_of(url: str) -> int:
    """Raises FileNotFoundError only if the storage says so, and IsADirectoryError for a folder."""

    async def request() -> int:
        system, path = _system_for(url)
        if is_http(url):  # a signed URL allows GET alone
            first, size = await http.read(system, url, 0, 1)
            if first and size is None:
                raise NoRanges("the server does not tell its size")
            return size or 0
        info = await _call(system, "info", path)
        if info["type"] == "directory":
            raise IsADirectoryError("it is a folder")
        return int(info["size"])

    return await with_retries(url, request, _ATTEMPT_SECONDS)


async def entries(url: str) -> list[tuple[str, bool]]:
    """The names in a folder, each with whether it is a folder."""

    async def request() -> list[tuple[str, bool]]:
        if is_http(url):
            raise NotADirectoryError("HTTP has no folders to list: name the files, or a list of them")
        system, path = _system_for(url)
        try:
            found = await _call(system, "ls", path, detail=True)
        finally:
            system.invalidate_cache()  # it would keep a kilobyte for every name, and go stale
        named = ((entry["name"].rstrip("/"), entry["type"] == "directory") for entry in found)
        return [(name.rpartition("/")[2], is_folder) for name, is_folder in named if name != path.rstrip("/")]

    return await with_retries(url, request, None)


async def stamp_of(url: str) -> Stamp | None:
    async def request() -> Stamp | None:
        system, path = _system_for(url)
        return (
            await http.stamp_of(system, url) if is_http(url) else _stamp_in(await _call(system, "info", path))
        )

    return await with_retries(url, request, _ATTEMPT_SECONDS)


async def stamps_in(folder: str, start: str) -> tuple[list[tuple[str, Stamp | None]], str | None]:
    """A page of the folder's files, and where the next starts. The first starts at ""."""

    async def request() -> tuple[list[tuple[str, Stamp | None]], str | None]:
        system, path = _system_for(folder)
        if not folder.startswith(("s3://", "s3a://")):
            found = await _call(system, "ls", path, detail=True)
            system.invalidate_cache()
            return [
                (one["name"].rpartition("/")[2], _stamp_in(one)) for one in found if one["type"] == "file"
            ], None
        bucket, _, prefix = f"{path}/".partition("/")
        more = {"ContinuationToken": start} if start else {}
        page = await system._call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix, Delimiter="/", **more)
        files = [(one["Key"][len(prefix) :], _stamp_in(one)) for one in page.get("Contents", ())]
        return files, page.get("NextContinuationToken")

    return await with_retries(folder, request, None)


def _stamp_in(info: dict[str, Any]) -> Stamp | None:
    facts = {key.lower().replace("_", ""): value for key, value in info.items()}
    date = facts.get("lastmodified") or facts.get("mtime")
    seconds = (
        date.timestamp() if isinstance(date, datetime) else date if isinstance(date, (int, float)) else None
    )
    return stamp_from(facts.get("etag"), facts.get("size"), seconds)


async def glob(pattern: str) -> list[str]:
    async def request() -> list[str]:
        system, path = _system_for(pattern)
        found = await _call(system, "glob", path)
        system.invalidate_cache()
        return [pattern.removesuffix(path) + name for name in sorted(found)]

    return await with_retries(pattern, request, None)


async def download(url: str, file: IO[bytes]) -> None:
    """Write the whole object to an empty file."""

    async def from_its_start() -> None:
        file.seek(0)
        file.truncate()
        await http.download(_system_for(url)[0], url, file)

    if is_http(url):
        return await with_retries(url, from_its_start, None)
    data, size = await head(url, _DOWNLOAD_PIECE)
    file.write(data)
    starts = range(len(data), size or 0, _DOWNLOAD_PIECE)
    for first in range(0, len(starts), _DOWNLOADS_AT_ONCE):
        some = starts[first : first + _DOWNLOADS_AT_ONCE]
        file.writelines(
            await asyncio.gather(*(read(url, at, min(at + starts.step, starts.stop)) for at in some))
        )
    return None


async def _read(url: str, start: int, stop: int) -> tuple[bytes, int | None]:
    system, path = _system_for(url)
    if is_http(url):
        return await http.read(system, url, start, stop)
    try:
        return await _call(system, "cat_file", path, start=start, end=stop), None
    except OSError as error:
        # S3 refuses any range of an empty object.
        if error.errno != errno.EINVAL or start or (await _call(system, "info", path))["size"]:
            raise
        return b"", 0


async def _call(system: Any, method: str, *arguments: Any, **keywords: Any) -> Any:
    if system.async_impl:
        return await getattr(system, f"_{method}")(*arguments, **keywords)
    return await asyncio.to_thread(getattr(system, method), *arguments, **keywords)


def _system_for(url: str) -> tuple[Any, str]:
    """fsspec keeps one for each set of options, which it takes from `fsspec.config.conf`."""
    import fsspec

    if is_http(url):
        # A redirection's signature may cover its spelling, which aiohttp would change.
        client = {"requote_redirect_url": False} | _configured("client_kwargs", "http", "https")
        return fsspec.filesystem("http", client_kwargs=client), url
    if not url.startswith(("s3://", "s3a://")):
        system, path = fsspec.url_to_fs(url)
        return system, path
    path = url.partition("://")[2]
    if ":" in path.partition("/")[0] and not path.startswith("arn:"):  # botocore's error would show it
        raise ValueError("keys and the endpoint come from the environment or fsspec.config.conf, not the URL")
    # botocore would open ten connections at most, and its retries would multiply ours.
    config = {"max_pool_connections": 2 * MOST_IN_FLIGHT, "retries": {"total_max_attempts": 1}}
    system = fsspec.filesystem("s3", config_kwargs=config | _configured("config_kwargs", "s3", "s3a"))
    system.retries = 1
    return system, path


def _configured(option: str, *protocols: str) -> dict[str, Any]:
    """The user's part of an option, which passing ours would replace."""
    from fsspec.config import conf

    return {key: value for name in protocols for key, value in conf.get(name, {}).get(option, {}).items()}


def _seconds_for(size: int) -> float:
    return _ATTEMPT_SECONDS + size / _SLOWEST_BYTES_PER_SECOND
