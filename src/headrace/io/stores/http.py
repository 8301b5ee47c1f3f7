"""HTTP servers.

fsspec's own calls take any error for a missing file, and a whole file for the range that was asked for.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import AsyncIterator
from typing import IO, Any

from headrace.io import credentials, replies
from headrace.io.failures import BadStatus, NoRanges, Refused
from headrace.io.replies import PARTIAL, PAST_THE_END, Part
from headrace.io.stamp import Stamp
from headrace.io.stores.base import Store
from headrace.io.urls import split_url

_PIECE, _SNIFFED = 1 << 20, 1024
_WHOLE = 200, 203
# The type alone does not tell: it is what many servers call any file.
_PAGE = re.compile(
    rb"(?:\xef\xbb\xbf)?\s*(?=<).*?<(?:!doctype html|html|head|body|script|form)\b", re.I | re.S
)


class HttpStore(Store):
    async def read(self, start: int, stop: int) -> Part:
        async with self._request("GET", Range=replies.range_header(start, stop)) as response:
            if response.status == PAST_THE_END:
                return replies.past_the_end(start)
            if _is_encoded(response):
                raise NoRanges("the server counts the bytes of a compressed form")
            if response.status == PARTIAL:
                part = replies.part_in(response.headers, await response.read(), start, stop, True)
                self._refuse_page(response, b"" if start else part.data)
                return part
            self._refuse_page(response, data := await _first_bytes(response, _SNIFFED if start else stop))
            if start:
                raise NoRanges("the server ignores ranges")
            size = response.content_length
            if response.content.at_eof():
                await self._require_whole(response, size := len(data))
            return Part(data[:stop], size, replies.version_in(response.headers))

    async def start_download(self, file: IO[bytes]) -> Part:
        async with self._request("GET") as response:
            self._refuse_page(response, first := await _first_bytes(response, _SNIFFED))
            file.write(first)
            async for piece in response.content.iter_chunked(_PIECE):
                file.write(piece)
            if response.status != PARTIAL:
                await self._require_whole(response, file.tell())
            is_whole = response.status != PARTIAL or _is_encoded(response)
            size = file.tell() if is_whole else replies.size_in(response.headers)
            return Part(b"", size, replies.version_in(response.headers))

    async def look(self) -> None:
        await self.read(0, 1)  # a signed URL allows GET alone

    async def stamp(self) -> Stamp | None:
        if not split_url(self.url)[2]:
            with contextlib.suppress(BadStatus):  # a simple server may know no other method than GET
                async with self._request("HEAD") as response:
                    if response.content_type != "text/html" and (stamp := replies.stamp_in(response.headers)):
                        return stamp
        async with self._request("GET", Range=replies.range_header(0, _SNIFFED)) as response:
            self._refuse_page(response, await _first_bytes(response, _SNIFFED))
            return replies.stamp_in(response.headers)

    async def entries(self) -> list[tuple[str, bool]]:
        raise NotADirectoryError("HTTP has no folders to list: name the files, or a list of them")

    @contextlib.asynccontextmanager
    async def _request(self, method: str, **headers: str) -> AsyncIterator[Any]:
        from headrace.io.stores import session  # it needs aiohttp

        async with session.request(method, self.url, headers) as response:
            if response.status not in (*_WHOLE, PARTIAL, *([PAST_THE_END] if headers else [])):
                raise BadStatus(response.status, response.reason or "", response.headers, _advice(response))
            yield response

    async def _require_whole(self, response: Any, size: int) -> None:
        """Where only hanging up marks the end of a reply, a second one is all that can show a cut."""
        if response.content_length is None and "chunked" not in response.headers.get("Transfer-Encoding", ""):
            async with self._request("GET") as again:
                if sum([len(piece) async for piece in again.content.iter_chunked(_PIECE)]) > size:
                    raise ConnectionError("the reply was cut short")

    def _refuse_page(self, response: Any, start: bytes) -> None:
        is_page = response.content_type == "text/html" and _PAGE.match(start[:_SNIFFED])
        if is_page and not split_url(self.url)[1].lower().endswith((".html", ".htm")):
            raise Refused("the server sent a web page in its place, perhaps to log in", _advice(response))


def _advice(response: Any) -> str:
    from headrace.io.stores import session

    return credentials.advice_for(session.origin_at(response.url))


def _is_encoded(response: Any) -> bool:
    return bool(response.headers.get("Content-Encoding", "identity") != "identity")


async def _first_bytes(response: Any, count: int) -> bytes:
    pieces, missing = [], max(count, _SNIFFED)
    while missing and (piece := await response.content.read(missing)):
        pieces.append(piece)
        missing -= len(piece)
    return b"".join(pieces)
