"""A remote object as a file."""

from __future__ import annotations

import io
import os
import tempfile
from typing import IO, Any

from headrace.io import objects
from headrace.io.failures import NoRanges, changed
from headrace.io.objects import HEAD_BYTES
from headrace.io.replies import Part

_LARGEST_BLOCK = 16 * HEAD_BYTES


class RemoteFile(io.RawIOBase):
    """An object that is read in ranges, as they are asked for."""

    def __init__(self, url: str, head: tuple[Any, ...] | None = None) -> None:
        self.name = url
        # Decoders swallow or reword what a read raises.
        self.failure: OSError | None = None
        self._copy: IO[bytes] | None = None
        self._head, size, version = Part(*head) if head else objects.wait_for(objects.head(url))
        self._known = Part(b"", size, version)
        self._block_start, self._block = 0, self._head
        self._position = 0
        self.size: int = self._make_copy() if size is None else size

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max((0, self._position, self.size)[whence] + offset, 0)
        return self._position

    def readall(self) -> bytes:
        if self._position == 0 and len(self._head) == self.size:
            self._position = self.size
            return self._head
        return self.read(max(self.size - self._position, 0)) or b""

    def readinto(self, buffer: Any) -> int:
        into, done = memoryview(buffer).cast("B"), 0
        while done < len(into) and self._position < self.size:
            piece = self._piece(len(into) - done)
            into[done : done + len(piece)] = piece
            done, self._position = done + len(piece), self._position + len(piece)
        return done

    def close(self) -> None:
        if self._copy:
            self._copy.close()
        self._head = self._block = b""
        super().close()

    def _piece(self, most: int) -> memoryview:
        start = self._position
        if start < len(self._head):
            return memoryview(self._head)[start : start + most]
        if not 0 <= start - self._block_start < len(self._block):
            goes_on = start == self._block_start + len(self._block)
            size = min(max(most, 2 * len(self._block) if goes_on else 0, HEAD_BYTES), _LARGEST_BLOCK)
            try:
                self._block_start, self._block = start, self._fetch(start, min(start + size, self.size))
            except OSError as error:
                self.failure = error
                raise
        return memoryview(self._block)[start - self._block_start :][:most]

    def _fetch(self, start: int, stop: int) -> bytes:
        if self._copy is None:
            try:
                return objects.wait_for(objects.read(self.name, start, stop, self._known))
            except NoRanges:
                self._make_copy()
        assert self._copy
        self._copy.seek(start)
        return self._copy.read(stop - start)

    def _make_copy(self) -> int:
        self._copy = temporary_copy(self.name, self._known._replace(data=self._head))
        return self._copy.seek(0, os.SEEK_END)


def temporary_copy(url: str, known: Part | None = None) -> IO[bytes]:
    """The object on disk, for as long as the file is open. `known` is a start that has been read already."""
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        whole = objects.wait_for(objects.download(url, copy))
        copy.seek(0)
        if known:
            objects.require_same(url, known, whole)
            if copy.read(len(known.data)) != known.data:
                raise changed(url)
            copy.seek(0)
    except BaseException:
        copy.close()
        raise
    return copy
