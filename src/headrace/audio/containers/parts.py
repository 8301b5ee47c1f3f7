"""A file's bytes, and the parts of them that are decoded as files of their own."""

from __future__ import annotations

import io
import os
from dataclasses import dataclass
from typing import Any

from headrace.core.sizes import KiB

# A file up to this size is walked to its end, however sound its header looks.
SMALL = 256 * KiB
_LEAST_READ, _MOST_READ = 4 * KiB, 256 * KiB
_ID3V1 = 128


class Damaged(Exception):
    """What to say of the file, after its name."""


@dataclass(frozen=True)
class Part:
    start: int
    stop: int
    # A place in the file, and what stands there in place of a wrong length.
    patch: tuple[int, bytes] = (0, b"")
    # For MP3 frames without a header that counts them: their samples, and a size that is enough for those.
    # The decoder stops at a length that it estimates from the size.
    frames: int | None = None
    claimed_size: int = 0


class Content:
    """Reads that grow for as long as they follow one another."""

    def __init__(self, raw: io.RawIOBase | io.BytesIO, size: int, is_remote: bool) -> None:
        self._raw, self.size, self.is_remote = raw, size, is_remote
        self._start, self._block = 0, b""

    def at(self, start: int, count: int) -> bytes:
        place = start - self._start
        if place < 0 or min(start + count, self.size) > self._start + len(self._block):
            ahead = min(4 * len(self._block), _MOST_READ) if 0 <= place <= 2 * len(self._block) else 0
            self._raw.seek(start)
            self._start, self._block, place = start, self._raw.read(max(count, ahead, _LEAST_READ)) or b"", 0
        return self._block[place : place + count]

    def find(self, sign: bytes, start: int) -> int:
        """Its next place, or else the file's size."""
        for place in range(start, self.size, _LEAST_READ):
            if (found := self.at(place, _LEAST_READ + len(sign)).find(sign)) >= 0:
                return place + found
        return self.size

    def after_id3(self, start: int) -> int:
        while (tag := self.at(start, 10)).startswith(b"ID3") and len(tag) == 10 and max(tag[6:]) < 128:
            start += (20 if tag[5] & 0x10 else 10) + (tag[6] << 21 | tag[7] << 14 | tag[8] << 7 | tag[9])
        return start


class PartFile(io.RawIOBase):
    def __init__(self, raw: io.RawIOBase | io.BytesIO, part: Part) -> None:
        self._raw, self._part, self._position = raw, part, 0
        self._size = part.claimed_size or part.stop - part.start

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max((0, self._position, self._size)[whence] + offset, 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        into, part = memoryview(buffer), self._part
        start = part.start + self._position
        if start < part.stop:
            self._raw.seek(start)
            count = self._raw.readinto(into[: part.stop - start]) or 0
        else:  # the decoder believes a size only if it can look for a tag at the end
            count = len(into) if self._position + _ID3V1 == self._size and part.claimed_size else 0
            into[:count] = bytes(count)
        place, patch = part.patch
        if (first := max(place, start)) < (last := min(place + len(patch), start + count)):
            into[first - start : last - start] = patch[first - place : last - place]
        self._position += count
        return count
