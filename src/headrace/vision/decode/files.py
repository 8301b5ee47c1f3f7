"""An image's encoded bytes. Only the start of a large file is read before its memory is reserved."""

from __future__ import annotations

import io
import os
from collections.abc import Mapping
from typing import Any

from headrace.core.errors import printable
from headrace.core.sizes import KiB
from headrace.io.opening import open_header, open_raw

_HEAD = 256 * KiB


class ImageError(OSError, ValueError):
    """A file is empty, cut off, damaged, too large or no image."""


class Encoded:
    def __init__(self, name: Any, data: bytes | None = None, head: int = _HEAD) -> None:
        """The file called `name`, unless its `data` are given."""
        self.name = name
        self._file: io.RawIOBase | None = None
        self.data = bytearray(b"" if data is None else data)
        self.size = len(self.data)
        if data is None:
            self._file, self.size = open_header(name) if head < _HEAD else open_raw(name)
            try:
                self.read(head)
            except BaseException:
                self.close()
                raise
        if not self.size:
            raise self.error("is empty")

    def read(self, size: int) -> None:
        """Make `data` that long, or the whole file."""
        if self._file is None or size <= len(self.data):
            return
        data, have = bytearray(min(size, self.size)), len(self.data)
        data[:have] = self.data
        while have < len(data):
            count = self._file.readinto(memoryview(data)[have:])
            if not count:
                raise self.error("became shorter while it was read")
            have += count
        self.data = data
        if have == self.size:
            self.close()

    def part(self, start: int, size: int) -> bytes | bytearray:
        """Those bytes, or as many as there are. It does not disturb a reader of `as_file`."""
        if self._file is None or start + size <= len(self.data):
            return self.data[start : start + size]
        place = self._file.tell()
        self._file.seek(start)
        try:
            return self._file.read(size) or b""
        finally:
            self._file.seek(place)

    def as_file(self) -> io.BufferedReader | io.BytesIO:
        if self._file is None:
            return io.BytesIO(self.data)
        self._file.seek(0)
        return io.BufferedReader(self._file)

    def raise_storage_failure(self) -> None:
        """If a request failed under a decoder, that is the cause, whatever the decoder made of it."""
        if failure := getattr(self._file, "failure", None):
            raise failure from None

    def error(self, what: str) -> ImageError:
        return ImageError(f"{printable(self.name)} {what}")

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None


def encoded_in(record: Any) -> Encoded | None:
    """A record's `bytes`, or else the file that it names or is."""
    fields = record if isinstance(record, Mapping) else {"path": record}
    if fields.get("bytes") is not None:
        return Encoded(fields.get("path", "the image"), fields["bytes"])
    path = fields.get("path")
    return Encoded(os.fspath(path)) if isinstance(path, (str, bytes, os.PathLike)) else None
