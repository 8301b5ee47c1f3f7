"""Large files read one after another. The next bytes of remote ones are always on their way."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, wait
from typing import IO, Any

from headrace.core.context import current
from headrace.core.sizes import KiB, MiB
from headrace.files.urls import is_url

_LOCAL_CHUNK = 512 * KiB
_SMALLEST_CHUNK, _LARGEST_CHUNK, _MOST_AHEAD = 128 * KiB, 8 * MiB, 128 * MiB
_SIZES_AHEAD = 32


def chunks_of_each(files: Sequence[str]) -> Generator[Iterator[bytes], None, None]:
    """Read each file's chunks to their end before taking the next."""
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


def _awaited(request: Future[Any]) -> Future[Any]:
    """In an outage, its retries would keep the thread for long after the loader has closed."""
    try:
        while not (request.done() or wait([request], 0.25).done):
            current().leave_if_unwanted()
    except BaseException:
        request.cancel()
        raise
    return request


class _Downloads:
    def __init__(self, urls: Sequence[str]) -> None:
        room = current().set_aside(_MOST_AHEAD) if urls else 0
        self._chunk = min(max(room // 8, _SMALLEST_CHUNK), _LARGEST_CHUNK)
        # One chunk is being read, and an arriving one exists twice for a moment.
        self._room = room - 2 * self._chunk
        self._urls = deque(urls)
        self._sizes: deque[tuple[str, Future[int]]] = deque()
        # Where the first of those has been asked for up to.
        self._asked = 0
        # Each with its length. None ends a file.
        self._requests: deque[tuple[Future[Any] | None, int]] = deque()

    def next_file(self, url: str) -> Iterator[bytes]:
        from headrace.files.remote_file import temporary_copy
        from headrace.files.retries import NoRanges

        done = 0
        try:
            while request := self._next_request():
                chunk = _awaited(request).result()
                del request
                done += len(chunk)
                yield chunk
        except NoRanges:
            while request := self._next_request():
                request.cancel()
            with temporary_copy(url) as copy:
                copy.seek(done)
                yield from _chunks_in(copy)

    def close(self) -> None:
        for request in (*(size for _, size in self._sizes), *(request for request, _ in self._requests)):
            if request:
                request.cancel()

    def _next_request(self) -> Future[Any] | None:
        self._ask_for_more()
        request, size = self._requests.popleft()
        self._room += size
        return request

    def _ask_for_more(self) -> None:
        from headrace.files import objects

        while self._room >= self._chunk or not self._requests:
            while self._urls and len(self._sizes) < _SIZES_AHEAD:
                self._sizes.append((url := self._urls.popleft(), objects.start(objects.size_of(url))))
            if not self._sizes or (self._requests and not self._sizes[0][1].done()):
                return
            url, size = self._sizes[0]
            if _awaited(size).exception():
                self._requests.append((size, 0))  # it is raised when that file's turn comes
            elif length := min(self._chunk, size.result() - self._asked):
                start, self._asked, self._room = self._asked, self._asked + length, self._room - length
                self._requests.append((objects.start(objects.read(url, start, self._asked)), length))
                continue
            self._requests.append((None, 0))
            self._sizes.popleft()
            self._asked = 0
            if len(self._requests) > 2 * _SIZES_AHEAD:
                return
