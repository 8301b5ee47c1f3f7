"""Ranged reads over fsspec's HTTP session.

Its own calls take a server's error for a missing file, and a whole file for the range that was asked for.
"""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator
from email.utils import mktime_tz, parsedate_tz
from typing import IO, Any
from urllib.parse import quote

from headrace.files.retries import NoRanges
from headrace.files.stamp import Stamp, stamp_from
from headrace.files.urls import split_url

_PIECE = 1 << 20
_PARTIAL, _PAST_THE_END = 206, 416


@contextlib.asynccontextmanager
async def _get(system: Any, url: str, headers: dict[str, str], method: str = "GET") -> AsyncIterator[Any]:
    from aiohttp import ClientTimeout

    headers = {**system.kwargs.get("headers", {}), "Accept-Encoding": "identity", **headers}
    session = await system.set_session()
    # The default limits the whole transfer, however large.
    options = {"timeout": ClientTimeout(sock_connect=30, sock_read=60), **system.kwargs, "headers": headers}
    async with session.request(method, _address(system, url), **options) as response:
        if response.history and response.url.path == response.history[0].url.path + "/":
            raise IsADirectoryError("it is a folder")
        if response.status != _PAST_THE_END:
            response.raise_for_status()
        yield response


def _address(system: Any, url: str) -> Any:
    """With the query as it was written: a signature may cover its spelling, which yarl would change."""
    top, path, tail = split_url(url)
    address = system.encode_url(top + path)
    query = quote(tail.partition("#")[0], safe="%/?:@!$&'()*+,;=[]")
    return type(address)(f"{address}{query}", encoded=True) if query else address


async def read(system: Any, url: str, start: int, stop: int) -> tuple[bytes, int | None]:
    """Those bytes, and the whole file's size if the server tells it."""
    async with _get(system, url, {"Range": f"bytes={start}-{stop - 1}"}) as response:
        if response.status == _PAST_THE_END:
            return b"", None
        if response.headers.get("Content-Encoding", "identity") != "identity":
            raise NoRanges("the server counts the bytes of a compressed form")
        if response.status == _PARTIAL:
            size = response.headers.get("Content-Range", "").rpartition("/")[2]
            return await response.read(), int(size) if size.isdecimal() else None
        if start:
            raise NoRanges("the server ignores ranges")
        pieces, missing = [], stop
        while missing and (piece := await response.content.read(missing)):
            pieces.append(piece)
            missing -= len(piece)
        return b"".join(pieces), response.content_length


async def download(system: Any, url: str, file: IO[bytes]) -> None:
    async with _get(system, url, {}) as response:
        async for piece in response.content.iter_chunked(_PIECE):
            file.write(piece)


async def stamp_of(system: Any, url: str) -> Stamp | None:
    from aiohttp import ClientResponseError

    # A signed URL allows GET alone, and a simple server may know no other method.
    if not split_url(url)[2]:
        with contextlib.suppress(ClientResponseError):
            async with _get(system, url, {}, "HEAD") as response:
                if stamp := _stamp_in(response):
                    return stamp
    async with _get(system, url, {"Range": "bytes=0-0"}) as response:
        return _stamp_in(response)


def _stamp_in(response: Any) -> Stamp | None:
    total = response.headers.get("Content-Range", "").rpartition("/")[2]
    date = parsedate_tz(response.headers.get("Last-Modified", ""))
    size = int(total) if total.isdecimal() else response.content_length
    return stamp_from(response.headers.get("ETag"), size, mktime_tz(date) if date else None)
