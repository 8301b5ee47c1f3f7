"""What remote storage has answered while a source is being opened."""

from __future__ import annotations

import asyncio
import bisect
import errno
import io
import os
import shutil
import tempfile
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import IO, Any, Literal, NamedTuple

from headrace.core.errors import add_note, printable_path
from headrace.core.sizes import KiB, MiB
from headrace.io import objects
from headrace.io.urls import is_http, split_url

Kind = Literal["file", "folder", "absent"]

_IN_MEMORY, _OWN_FILE = 256 * KiB, 16 * MiB


class _Listing(NamedTuple):
    """Sorted names."""

    files: Sequence[str]
    folders: Sequence[str]


class Fetched:
    def __init__(self) -> None:
        self._kinds: dict[str, Kind | PermissionError] = {}
        self._listings: dict[str, _Listing | FileNotFoundError | PermissionError] = {}
        # The temporary file, start and size. Small objects share the first file.
        self._copies: dict[str, tuple[IO[bytes], int, int]] = {}
        self._files: list[IO[bytes]] = [_spool()]

    def close(self) -> None:
        for file in self._files:
            file.close()

    def kind_of(self, url: str) -> Kind:
        self.look([url])
        if isinstance(kind := self._known_kind(url), PermissionError):
            raise kind
        assert kind
        return kind

    def is_folder(self, url: str) -> bool:
        if not is_http(url):
            return self.kind_of(url) == "folder"
        self.fetch([url], True)  # whoever asks goes on to read it, if it is a file
        # Servers answer 403 or 404 for a folder, which leaves only its name to go by.
        if self._known_kind(url) != "file" and not os.path.splitext(split_url(url)[1])[1]:
            return True
        return self.kind_of(url) == "folder"

    def entries(self, folder: str) -> Iterable[tuple[str, bool]]:
        try:
            self.list([folder])
        except NotADirectoryError as error:
            if (kind := self._kinds.get(folder, "folder")) != "folder":  # a file may have been meant
                add_note(error, f"Asked for a file of that name, the server said: {kind}")
            raise
        if isinstance(found := self._listings[folder], OSError):
            raise found
        return [(name, False) for name in found.files] + [(name, True) for name in found.folders]

    def open(self, url: str) -> IO[bytes]:
        self.fetch([url], False)
        if (kind := self.kind_of(url)) != "file":
            code = errno.EISDIR if kind == "folder" else errno.ENOENT
            raise OSError(code, os.strerror(code), printable_path(url))
        return io.BufferedReader(_Part(*self._copies[url]))

    def look(self, urls: Iterable[str]) -> None:
        _for_all(self._look, [url for url in urls if not self._known_kind(url)])

    def fetch(self, urls: Iterable[str], guessed: bool) -> None:
        async def fetch(url: str) -> None:
            try:
                await self._download(url)
            except FileNotFoundError:
                self._kinds[url] = "absent"
            except IsADirectoryError:
                self._kinds[url] = "folder"
            except PermissionError as error:
                if not guessed:
                    raise
                self._kinds[url] = error

        _for_all(fetch, [u for u in urls if u not in self._copies and self._known_kind(u) in (None, "file")])

    def list(self, folders: Iterable[str]) -> None:
        _for_all(self._list, [folder for folder in folders if folder not in self._listings])

    def _known_kind(self, url: str) -> Kind | PermissionError | None:
        if url in self._copies:
            return "file"
        if url in self._kinds:
            return self._kinds[url]
        if split_url(url)[1][-1:] in ("", "/") or any(_names_in(self._listings.get(url))):
            return "folder"
        folder, _, name = url.rpartition("/")
        if isinstance(around := self._listings.get(folder), _Listing):
            return (
                "file" if _has(around.files, name) else "folder" if _has(around.folders, name) else "absent"
            )
        return "absent" if isinstance(around, FileNotFoundError) else None

    async def _look(self, url: str) -> None:
        kind: Kind | PermissionError = "file"
        try:
            await objects.look(url)
        except FileNotFoundError:
            kind = "absent"
        except IsADirectoryError:
            kind = "folder"
        except PermissionError as error:
            kind = error
            if not is_http(url):  # a policy for "data/*" refuses to say what "data" is
                await self._list(url)
                kind = "folder" if any(_names_in(self._listings[url])) else error
        self._kinds[url] = kind

    async def _list(self, folder: str) -> None:
        try:
            found = sorted(await objects.entries(folder))
        except (FileNotFoundError, PermissionError) as error:
            self._listings[folder] = error
        else:
            self._listings[folder] = _Listing(
                [name for name, is_folder in found if not is_folder],
                [name for name, is_folder in found if is_folder],
            )

    async def _download(self, url: str) -> None:
        copy = _spool()
        try:
            await objects.download(url, copy)
        except BaseException:
            copy.close()
            raise
        if (size := copy.tell()) > _OWN_FILE:
            self._files.append(copy)
            self._copies[url] = copy, 0, size
            return
        with copy:
            shared = self._files[0]
            start = shared.seek(0, os.SEEK_END)
            copy.seek(0)
            shutil.copyfileobj(copy, shared)
        self._copies[url] = shared, start, size


class _Part(io.RawIOBase):
    """A stretch of a file that others read too."""

    def __init__(self, file: IO[bytes], start: int, size: int) -> None:
        self._file, self._position, self._stop = file, start, start + size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._position)
        data = self._file.read(min(len(buffer), self._stop - self._position))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def _for_all(request: Callable[[str], Awaitable[None]], urls: Sequence[str]) -> None:
    """With many in flight. The first failure ends the others."""
    remaining = iter(dict.fromkeys(urls))

    async def work() -> None:
        for url in remaining:
            await request(url)

    async def run() -> None:
        workers = [asyncio.ensure_future(work()) for _ in urls[: objects.MOST_IN_FLIGHT]]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
            await asyncio.gather(*workers, return_exceptions=True)

    if urls:
        objects.wait_for(run())


def _spool() -> IO[bytes]:
    return tempfile.SpooledTemporaryFile(_IN_MEMORY)


def _names_in(listing: object) -> Sequence[Sequence[str]]:
    return listing if isinstance(listing, _Listing) else ()


def _has(names: Sequence[str], name: str) -> bool:
    place = bisect.bisect_left(names, name)
    return place < len(names) and names[place] == name
