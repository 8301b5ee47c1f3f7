"""One HTTP request with its redirections, each sent only the credentials that are meant for its origin."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import quote

from aiohttp import ClientResponse, ClientTimeout
from fsspec.implementations.http import HTTPFileSystem
from yarl import URL

from headrace.io import credentials
from headrace.io.origins import origin_of
from headrace.io.urls import split_url

_REDIRECTIONS, _MOST_REDIRECTIONS = (301, 302, 303, 307, 308), 10
# The default limits the whole transfer, however large.
_TIMEOUT = ClientTimeout(sock_connect=30, sock_read=60)


class _Sessions(HTTPFileSystem):  # type: ignore[misc]
    """fsspec keeps one for each set of options. Under this name it adds none from its configuration."""

    protocol = "headrace"


@contextlib.asynccontextmanager
async def request(method: str, url: str, headers: dict[str, str]) -> AsyncIterator[ClientResponse]:
    """aiohttp's own redirections would take along any header but Authorization and Cookie."""
    address = first = _address(url, credentials.http_options(origin_of(url)).get("encoded", False))
    for step in range(_MOST_REDIRECTIONS):
        system = _Sessions(**credentials.http_options(origin_at(address)))
        options: dict[str, Any] = {"timeout": _TIMEOUT, **system.kwargs}
        options |= {"allow_redirects": False, "raise_for_status": False} | ({"params": None} if step else {})
        options["headers"] = {**dict(options.get("headers", {})), "Accept-Encoding": "identity", **headers}
        async with (await system.set_session()).request(method, address, **options) as response:
            if response.status not in _REDIRECTIONS or "Location" not in response.headers:
                if step and address.path == first.path + "/":
                    raise IsADirectoryError("it is a folder")
                yield response
                return
            # A signature may cover its spelling, which yarl would change.
            address = address.join(URL(_quoted(response.headers["Location"].partition("#")[0]), encoded=True))
        if address.scheme not in ("http", "https"):
            raise ValueError("the server redirects to something that is not HTTP")
        if origin_at(address) == origin_at(first) and "@" not in address.raw_authority:
            address = address.with_user(first.user).with_password(first.password)
    raise ValueError(f"the server redirects more than {_MOST_REDIRECTIONS - 1} times")


def origin_at(address: URL) -> str:
    """As the client understands the address, which is where the request goes."""
    return origin_of(str(address.origin()))


def _address(url: str, is_encoded: bool) -> URL:
    """With the query as it was written."""
    top, path, tail = split_url(url)
    address, query = URL(top + path, encoded=is_encoded), _quoted(tail.partition("#")[0])
    return URL(f"{address}{query}", encoded=True) if query else address


def _quoted(text: str) -> str:
    return quote(text, safe="%/?:@!$&'()*+,;=[]", errors="surrogateescape")
