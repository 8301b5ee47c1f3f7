"""Parts of a large file, local or remote. A remote part's next bytes can be on their way."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future
from contextlib import closing
from typing import IO, Any

from headrace.core.context import current
from headrace.core.sizes import KiB, MiB
from headrace.io import origins
from headrace.io.urls import is_url
from headrace.io.waiting import awaited

LOCAL_CHUNK = 512 * KiB
MOST_AHEAD = 128 * MiB
_SMALLEST_CHUNK, _LARGEST_CHUNK = 64 * KiB, 8 * MiB
_LARGE, _AFTER_TAKEN = 8 * KiB, 256


class RangedFile:
    def __init__(self, name: str, known: tuple[int, Any] | None = None) -> None:
        """`known` is a remote file's size and version, which every read is then held to."""
        self.name = name
        # A local file or, where a server has no ranges, a copy.
        self._file: IO[bytes] | None = None
        self.version: Any
        if not is_url(name):
            self._file = open(name, "rb", buffering=0)  # noqa: SIM115
            status = os.fstat(self._file.fileno())
            self.size, self.version = status.st_size, status.st_mtime_ns
            return
        from headrace.io import objects

        origins.name([name])
        size, self.version = known or objects.wait_for(objects.head(name, 1))[1:]
        self.size = self._make_copy() if size is None else size

    @property
    def is_remote(self) -> bool:
        return self._file is None

    def read(self, start: int, stop: int, request: Future[bytes] | None = None) -> bytes:
        """Fewer if the file ends there. `request` is what `ask` gave for those bytes."""
        if self._file is None:
            from headrace.io.failures import NoRanges

            try:
                return awaited(request or self.ask(start, stop)).result()
            except NoRanges:
                self._make_copy()
        assert self._file
        self._file.seek(start)
        data = self._file.read(stop - start)
        while len(data) < stop - start and (more := self._file.read(stop - start - len(data))):
            data += more
        return data

    def ask(self, start: int, stop: int) -> Future[bytes]:
        from headrace.io import objects
        from headrace.io.replies import Part

        known = Part(b"", self.size, self.version)
        return objects.start(objects.read(self.name, start, min(stop, self.size), known))

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _make_copy(self) -> int:
        from headrace.io.remote_file import temporary_copy

        self._file = temporary_copy(self.name)
        return self._file.seek(0, os.SEEK_END)


class Span(Iterator[bytes]):
    """A range of a file, in chunks. It asks at once for as many remote bytes as `room` holds."""

    def __init__(self, file: RangedFile, start: int, stop: int, room: int) -> None:
        self.start, self.stop = start, min(stop, file.size)
        self._file, self._next, self._asked = file, start, start
        largest = _LARGEST_CHUNK if file.is_remote else LOCAL_CHUNK
        self._chunk = min(max(room // 8, _SMALLEST_CHUNK), largest)
        # One chunk is being read, and an arriving one exists twice for a moment.
        self._most_requests = max(room // self._chunk - 2, 1)
        self._requests: deque[Future[bytes]] = deque()
        self._has_taken = False
        self._ask_for_more()

    def __next__(self) -> bytes:
        start, stop = (
            self._next,
            min(self._next + (_AFTER_TAKEN if self._has_taken else self._chunk), self.stop),
        )
        self._has_taken = False
        if start >= stop:
            raise StopIteration
        chunk = self._file.read(start, stop, self._requests.popleft() if self._requests else None)
        self._next = stop
        self._ask_for_more()
        return chunk

    def take(self, start: int, size: int) -> bytes | None:
        """Those bytes of a local file in one read. The chunks go on after them, with a small one."""
        if self._file.is_remote or start + size > self.stop:
            return None
        self._next, self._has_taken = start + size, True
        return self._file.read(start, start + size)

    def pass_over(self, size: int) -> int:
        """Leave out up to that many bytes unread. Returns how many it did."""
        size = min(size, self.stop - self._next)
        size -= size % self._chunk if self._requests else 0
        for _ in range(min(size // self._chunk, len(self._requests))):
            self._requests.popleft().cancel()
        self._next += size
        self._asked = max(self._asked, self._next)
        return size

    def close(self) -> None:
        while self._requests:
            self._requests.pop().cancel()

    def _ask_for_more(self) -> None:
        self._asked = max(self._asked, self._next)
        while self._file.is_remote and self._asked < self.stop and len(self._requests) < self._most_requests:
            start, self._asked = self._asked, min(self._asked + self._chunk, self.stop)
            self._requests.append(self._file.ask(start, self._asked))


def chunks_from(name: str, start: int) -> Generator[bytes, None, None]:
    with closing(RangedFile(name)) as file:
        room = current().spare_bytes(MOST_AHEAD) if file.is_remote else 8 * LOCAL_CHUNK
        with closing(Span(file, start, file.size, room)) as span:
            yield from span


class ChunkReader:
    """Chunks as a file."""

    def __init__(self, chunks: Iterator[bytes], place: int = 0) -> None:
        self._chunks = chunks
        self.chunk = next(chunks, b"")
        self._start, self._before = 0, place

    def tell(self) -> int:
        return self._before + self._start

    def read(self, size: int) -> bytes:
        start = self._start
        if start + size <= len(self.chunk):
            self._start += size
            return self.chunk[start : start + size]
        # That copies a large value once, where joining it from chunks would three times.
        if (
            size >= _LARGE
            and isinstance(self._chunks, Span)
            and (data := self._chunks.take(self.tell(), size))
        ):
            self._before, self._start = self.tell() + len(data), 0
            self.chunk = next(self._chunks, b"")
            return data
        pieces = []
        while self.chunk and start + size > len(self.chunk):
            pieces.append(self.chunk[start:])
            size -= len(pieces[-1])
            self._before += len(self.chunk)
            self.chunk = b""  # before the next one arrives
            self.chunk, start = next(self._chunks, b""), 0
        self._start = size if self.chunk else 0
        return b"".join([*pieces, self.chunk[:size]])

    def pass_over(self, size: int) -> None:
        while self.chunk and self._start + size > len(self.chunk):
            size -= len(self.chunk) - self._start
            unread = self._chunks.pass_over(size) if isinstance(self._chunks, Span) else 0
            self._before, size = self._before + len(self.chunk) + unread, size - unread
            self.chunk, self._start = next(self._chunks, b""), 0
        self._start += size if self.chunk else 0
