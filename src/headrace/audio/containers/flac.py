"""FLAC files whose header counts too few samples or none, and those that were joined."""

from __future__ import annotations

import itertools
import re

from headrace.audio.containers.parts import Content, Part

_SIGN = re.compile(b"fLaC[\0\x80]\0\0\x22")
_FRAME = re.compile(b"\xff[\xf8\xf9]")
_COUNT_AT, _COUNT_BITS = 21, 36
_LONGEST_FRAME_HEADER = 16
# For a file that does not state its largest frame.
_USUAL_FRAME = 1 << 16


class _Stream:
    def __init__(self, content: Content, start: int) -> None:
        self._content, self.start = content, start
        head = content.at(start, 26)
        self._block, self._largest = int.from_bytes(head[10:12], "big"), int.from_bytes(head[15:18], "big")
        self._rest, self._stated = divmod(int.from_bytes(head[_COUNT_AT:], "big"), 1 << _COUNT_BITS)

    def fills_the_file(self) -> bool:
        place, is_last = self.start + 4, False
        while not is_last and len(block := self._content.at(place, 4)) == 4:
            place, is_last = place + 4 + int.from_bytes(block[1:], "big"), block[0] > 127
        room = (self._stated // max(self._block, 1) + 1) * self._largest
        is_too_large = 0 < room < self._content.size - place
        return not is_too_large and self._count(self._content.size) in (None, self._stated)

    def part(self, stop: int) -> Part:
        if (count := self._count(stop) or 0) <= self._stated:
            return Part(self.start, stop)
        field = self._rest << _COUNT_BITS | count % (1 << _COUNT_BITS)
        return Part(self.start, stop, (self.start + _COUNT_AT, field.to_bytes(5, "big")))

    def _count(self, stop: int) -> int | None:
        """Where the last frame ends. Chance may make one frame's header, but not two that follow on."""
        start = max(stop - 3 * (self._largest or _USUAL_FRAME), self.start)
        tail = self._content.at(start, stop - start)
        headers = (tail[found.start() :][:_LONGEST_FRAME_HEADER] for found in _FRAME.finditer(tail))
        spans = list(filter(None, map(self._span, headers)))
        return spans[-1][1] if spans and spans[-1][0] in (end for _, end in spans) else None

    def _span(self, header: bytes) -> tuple[int, int] | None:
        """A frame's first sample and the one after its last, if the checksum of its header is right."""
        header = header.ljust(_LONGEST_FRAME_HEADER, b"\0")
        size_code, rate_code = divmod(header[2], 16)
        ones = 8 - (header[4] ^ 0xFF).bit_length()  # its number is written as in UTF-8
        if not size_code or ones in (1, 8):
            return None
        number, place = header[4] & 0x7F >> ones, 4 + max(ones, 1)
        for byte in header[5:place]:
            number = number << 6 | byte & 0x3F
        if size_code in (6, 7):
            size = int.from_bytes(header[place : (place := place + size_code - 5)], "big") + 1
        else:
            size = 192 if size_code == 1 else 144 << size_code if size_code < 6 else 1 << size_code
        if _crc8(header[: place + {12: 1, 13: 2, 14: 2}.get(rate_code, 0) + 1]):
            return None
        first = number if header[1] & 1 else number * self._block
        return first, first + size


def parts_of(content: Content) -> list[Part]:
    first = _Stream(content, content.after_id3(0))
    if first.fills_the_file():
        return [Part(first.start, content.size)]
    starts, place = [first.start], first.start
    while (place := content.find(b"fLaC", place + 1)) < content.size:
        if _SIGN.match(content.at(place, 8)):
            starts.append(place)
    return [_Stream(content, start).part(stop) for start, stop in itertools.pairwise([*starts, content.size])]


def _crc8(data: bytes) -> int:
    crc = 0
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc << 1 ^ 0x107 if crc & 0x80 else crc << 1
    return crc
