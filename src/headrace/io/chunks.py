"""Large files read one after another. The next bytes of remote ones are always on their way."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future
from typing import IO, TYPE_CHECKING, Any

from headrace.core.context import current
from headrace.core.sizes import KiB, MiB
from headrace.io import origins
from headrace.io.urls import is_url
from headrace.io.waiting import awaited

if TYPE_CHECKING:
    from headrace.io.replies import Part

_LOCAL_CHUNK = 512 * KiB
_SMALLEST_CHUNK, _LARGEST_CHUNK, _MOST_AHEAD = 128 * KiB, 8 * MiB, 128 * MiB
_HEADS_AHEAD = 32


def chunks_of_each(files: Sequence[str]) -> Generator[Iterator[bytes], None, None]:
    """Read each file's chunks to their end before taking the next. They are files that the user named."""
    origins.name(files)
    urls = [file for file in files if is_url(file)]
    with contextlib.closing(_Downloads(urls)) as downloads:
        for file in files:
            if is_url(file):
                yield downloads.next_file(file)
            else:
                with open(file, "rb", buffering=0) as raw:
                    yield _chunks_in(raw)


def _chunks_in(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(_LOCAL_CHUNK), b"")


class _Downloads:
    def __init__(self, urls: Sequence[str]) -> None:
        room = current().spare_bytes(_MOST_AHEAD) if urls else 0
        self._chunk = min(max(room // 8, _SMALLEST_CHUNK), _LARGEST_CHUNK)
        # One chunk is being read, and an arriving one exists twice for a moment.
        self._room = room - 2 * self._chunk
        self._urls = deque(urls)
        # Each file's first byte, which tells its size and version.
        self._heads: deque[tuple[str, Future[Part]]] = deque()
        # Where the first of those has been asked for up to.
        self._asked = 0
        # Each with its length. A file starts with its head, and None ends it.
        self._requests: deque[tuple[Future[Any] | None, int]] = deque()

    def next_file(self, url: str) -> Iterator[bytes]:
        from headrace.io.failures import NoRanges
        from headrace.io.remote_file import temporary_copy

        request = self._next_request()
        assert request
        head, done = request.result(), 0
        try:
            while request := self._next_request():
                chunk = awaited(request).result()
                del request
                done += len(chunk)
                yield chunk
        except NoRanges:
            while request := self._next_request():
                request.cancel()
        if done != head.size:
            with temporary_copy(url, head if done else None) as copy:
                copy.seek(done)
                yield from _chunks_in(copy)

    def close(self) -> None:
        for request in (*(head for _, head in self._heads), *(request for request, _ in self._requests)):
            if request:
                request.cancel()

    def _next_request(self) -> Future[Any] | None:
        self._ask_for_more()
        request, size = self._requests.popleft()
        self._room += size
        return request

    def _ask_for_more(self) -> None:
        from headrace.io import objects

        while self._room >= self._chunk or not self._requests:
            while self._urls and len(self._heads) < _HEADS_AHEAD:
                self._heads.append((url := self._urls.popleft(), objects.start(objects.head(url, 1))))
            if not self._heads or (self._requests and not self._heads[0][1].done()):
                return
            url, head = self._heads[0]
            size = 0 if awaited(head).exception() else head.result().size or 0
            if not self._asked:
                self._requests.append((head, 0))  # a failure is raised when that file's turn comes
            if length := min(self._chunk, size - self._asked):
                start, self._asked, self._room = self._asked, self._asked + length, self._room - length
                read = objects.read(url, start, self._asked, head.result())
                self._requests.append((objects.start(read), length))
                continue
            self._requests.append((None, 0))
            self._heads.popleft()
            self._asked = 0
            if len(self._requests) > 3 * _HEADS_AHEAD:
                return
