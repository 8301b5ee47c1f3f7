"""Reads a column of byte strings value by value, however large its pages are.

Writers close a page after 1,024 values at the earliest, which for photos is over 100 MB, and Arrow holds
several copies of a page.
"""

from __future__ import annotations

import itertools
import tempfile
import zlib
from array import array
from collections.abc import Generator, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.context import current
from headrace.io.ranges import LOCAL_CHUNK, ChunkReader
from headrace.sources.tables.pages import DATA, DATA_2, DICTIONARY, Damage, Page, exactly, next_page, varint
from headrace.sources.tables.unpacking import CODECS, unpacked

_ENCODINGS = {"PLAIN", "PLAIN_DICTIONARY", "RLE_DICTIONARY", "RLE", "BIT_PACKED"}
_PLAIN, _RLE, _BY_DICTIONARY = 0, 3, (2, 8)


def can_read(column: Any, chunk: Any) -> bool:
    """From the footer's facts about the column, and about its part of a row group."""
    is_flat = column.physical_type == "BYTE_ARRAY" and not column.max_repetition_level
    return is_flat and chunk.compression in CODECS and set(chunk.encodings) <= _ENCODINGS


class ByteStrings:
    def __init__(self, reader: ChunkReader, stop: int, codec: str, depth: int, rows: int, room: int) -> None:
        """A value that is there has `depth` as its definition level."""
        self._reader, self._stop, self._codec, self._depth = reader, stop, codec, depth
        self._rows, self._room = rows, room
        self._dictionary = tempfile.SpooledTemporaryFile(max(room // 4, 1), prefix="headrace-")  # noqa: SIM115
        self._ends = array("q", [0])

    def values(self, skip: int) -> Generator[bytes | None, None, None]:
        with self._dictionary:
            while self._reader.tell() < self._stop:
                page = next_page(self._reader, self._stop)
                end, count = self._reader.tell() + page.stored_size, page.details.get(1, 0)
                if count < 0:
                    raise Damage("a page has no valid header")
                if page.kind == DICTIONARY:
                    self._keep_dictionary(page, count)
                elif page.kind in (DATA, DATA_2):
                    if count > self._rows:
                        raise Damage("a page has more rows than its row group")
                    if count > skip:
                        yield from itertools.islice(self._values_in(page, count), skip, None)
                    skip = max(skip - count, 0)
                self._reader.pass_over(end - self._reader.tell())

    def _keep_dictionary(self, page: Page, count: int) -> None:
        stored, context = self._stored(page), current()
        content = ChunkReader(unpacked(stored, self._codec, page.size, self._room))
        for _ in range(count):
            self._ends.append(self._ends[-1] + self._dictionary.write(_value(content, page.size)))
            context.pulse()
        _finish(stored)

    def _values_in(self, page: Page, count: int) -> Iterator[bytes | None]:
        details, stored, size = page.details, self._stored(page), page.size
        if page.kind == DATA:
            is_direct = self._codec == "UNCOMPRESSED" and page.checksum is None
            content = (
                self._reader if is_direct else ChunkReader(unpacked(stored, self._codec, size, self._room))
            )
            encoding, end = details[2], content.tell() + size
            if self._depth and details[3] != _RLE:
                raise Damage("its nulls are in a form that writers no longer use")
            levels = _value(content, end) if self._depth else b""
        else:
            raw, is_direct = ChunkReader(stored), False
            exactly(raw, details[6])
            encoding, levels = details[4], exactly(raw, details[5])
            codec, end = self._codec if details.get(7, True) else "UNCOMPRESSED", size - raw.tell()
            content = ChunkReader(unpacked(iter(partial(raw.read, LOCAL_CHUNK), b""), codec, end, self._room))
        is_there = np.ones(count, bool)
        if self._depth:
            is_there = _runs(levels, self._depth.bit_length(), count) == self._depth
        values: Iterator[bytes]
        if encoding == _PLAIN or not is_there.any():
            values = iter(partial(_value, content, end), None)
        elif encoding in _BY_DICTIONARY:
            width, runs = exactly(content, 1)[0], exactly(content, end - content.tell())
            values = map(self._looked_up, _runs(runs, width, int(is_there.sum())).tolist())
        else:
            raise Damage("a page has an encoding that the footer does not name")
        for number, has_value in enumerate(is_there.tolist(), 1):
            value = next(values) if has_value else None
            if number == count and not is_direct:
                _finish(stored)
            yield value

    def _stored(self, page: Page) -> Iterator[bytes]:
        checksum, left = 0, page.stored_size
        while left:
            chunk = exactly(self._reader, min(left, LOCAL_CHUNK))
            left -= len(chunk)
            if page.checksum is not None:
                checksum = zlib.crc32(chunk, checksum)
                if not left and checksum != page.checksum & 0xFFFFFFFF:
                    raise Damage("a page does not match its checksum")
            yield chunk

    def _looked_up(self, index: int) -> bytes:
        if index + 1 >= len(self._ends):
            raise Damage("a value is not in its dictionary")
        self._dictionary.seek(self._ends[index])
        return self._dictionary.read(self._ends[index + 1] - self._ends[index])


def _finish(stored: Iterator[bytes]) -> None:
    """A checksum is compared at the page's end."""
    for _ in stored:
        pass


def _value(content: ChunkReader, end: int) -> bytes:
    size = int.from_bytes(exactly(content, 4), "little")
    if content.tell() + size > end:
        raise Damage("a value is longer than its page")
    return exactly(content, size)


def _runs(data: bytes, width: int, count: int) -> NDArray[np.int64]:
    """Parquet's mixture of repeated and bit-packed numbers."""
    if width > 32:
        raise Damage("a page's numbers are too wide")
    read, numbers, done = partial(exactly, reader := ChunkReader(iter([data]))), np.zeros(count, np.int64), 0
    while done < count and width:
        length, is_packed = divmod(varint(read), 2)
        if is_packed:  # some writers leave out the last group's padding
            bits = np.unpackbits(np.frombuffer(reader.read(length * width), np.uint8), bitorder="little")
            length = min(len(bits) // width, count - done)
            numbers[done : done + length] = bits[: length * width].reshape(-1, width) @ (
                1 << np.arange(width)
            )
        else:
            numbers[done : done + length] = int.from_bytes(read(-(-width // 8)), "little")
        done += length
    return numbers
