"""Any storage that fsspec knows, through the calls that all its file systems have."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import IO, Any, TypeVar

from headrace.core.sizes import KiB
from headrace.io import credentials, origins
from headrace.io.failures import Refused
from headrace.io.replies import Part
from headrace.io.retries import with_retries
from headrace.io.stamp import Stamp, stamp_from
from headrace.io.urls import is_http, outermost

T = TypeVar("T")
# Files with their stamps, and where the next page starts.
Page = tuple[list[tuple[str, Stamp | None]], str | None]

MOST_IN_FLIGHT = 96
HEAD_BYTES = 256 * KiB
_CACHES = "simplecache", "filecache", "blockcache", "cached"


class Store:
    """The requests about one URL."""

    def __init__(self, url: str) -> None:
        self.url = url

    async def ask(self, request: Callable[[], Awaitable[T]], seconds: float | None) -> T:
        return await with_retries(self.url, request, seconds)

    async def read(self, start: int, stop: int) -> Part:
        data = await self.call("cat_file", start=start, end=stop)
        if not start and len(data) < stop:
            return Part(data, len(data))
        info = await self.call("info")
        if not start:  # the version is asked for before the first part, and after each later one
            data = await self.call("cat_file", start=start, end=min(stop, info["size"]))
        stamp = stamp_of(info)
        return Part(data, int(info["size"]), stamp.version if stamp else None)

    async def start_download(self, file: IO[bytes]) -> Part:
        """Write as much as one request brings. The result holds no data."""
        part = await self.read(0, HEAD_BYTES)
        file.write(part.data)
        return part._replace(data=b"")

    async def look(self) -> None:
        """Raises unless it is a file."""
        if (await self.call("info"))["type"] == "directory":
            raise IsADirectoryError("it is a folder")

    async def stamp(self) -> Stamp | None:
        return stamp_of(await self.call("info"))

    async def stamps(self, start: str) -> Page:
        found = await self._listing("ls", detail=True)
        return [
            (one["name"].rpartition("/")[2], stamp_of(one)) for one in found if one["type"] == "file"
        ], None

    async def entries(self) -> list[tuple[str, bool]]:
        found, own = await self._listing("ls", detail=True), self.path().rstrip("/")
        named = ((entry["name"].rstrip("/"), entry["type"] == "directory") for entry in found)
        return [(name.rpartition("/")[2], is_folder) for name, is_folder in named if name != own]

    async def glob(self) -> list[str]:
        before, _, after = self.url.rpartition(self.path())
        return [before + name + after for name in sorted(await self._listing("glob"))]

    async def call(self, method: str, **keywords: Any) -> Any:
        system, path = self.system()
        if system.async_impl:
            return await getattr(system, f"_{method}")(path, **keywords)
        # fsspec gives each thread a file system of its own, since two cannot share an FTP connection.
        return await asyncio.to_thread(lambda: getattr(self.system()[0], method)(path, **keywords))

    def path(self) -> str:
        return self.system()[1]

    def system(self) -> tuple[Any, str]:
        """With the path in it. fsspec keeps one for each set of options."""
        import fsspec

        remote = outermost(self.url)
        if remote != self.url and not set(self.url.removesuffix(f"::{remote}").split("::")) <= set(_CACHES):
            raise ValueError("a chain may start with zip://, tar:// or libarchive://, or with a cache")
        protocol = remote.partition("://")[0]
        system, path = fsspec.url_to_fs(self.url, **{protocol: _options_for(remote, protocol)})
        return system, path

    async def _listing(self, method: str, **keywords: Any) -> Any:
        try:
            return await self.call(method, **keywords)
        finally:
            self.forget_listings()

    def forget_listings(self) -> None:
        """fsspec would keep a kilobyte for every name, and go stale."""
        self.system()[0].invalidate_cache()


def _options_for(url: str, protocol: str) -> dict[str, Any]:
    """Refuses where fsspec would take the protocol's credentials to a server that the user has not named."""
    import fsspec

    origin = origins.origin_of(url)
    own = credentials.options_of(origin)
    if is_http(url):
        if own or credentials.http_protocols_with_secrets():
            raise Refused("fsspec's caches would send credentials to any server", "Use .cache() instead.")
        return {}
    if own is not None:
        return dict(own)
    kind = fsspec.get_filesystem_class(protocol)
    general = credentials.configured(*([kind.protocol] if isinstance(kind.protocol, str) else kind.protocol))
    host = kind._get_kwargs_from_urls(url).get("host")
    if host and general and host != general.get("host") and origin not in origins.named:
        raise Refused("it was not asked", credentials.not_sent(origin, protocol))
    return {}


def stamp_of(info: dict[str, Any]) -> Stamp | None:
    """File systems spell these facts in several ways."""
    facts = {key.lower().replace("_", ""): value for key, value in info.items()}
    date = facts.get("lastmodified") or facts.get("mtime")
    seconds = date.timestamp() if isinstance(date, datetime) else date
    return stamp_from(
        facts.get("etag"), facts.get("size"), seconds if isinstance(seconds, (int, float)) else None
    )
