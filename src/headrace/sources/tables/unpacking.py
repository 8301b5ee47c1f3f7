"""Decompresses a page in pieces, where it is too large to be held whole."""

from __future__ import annotations

import io
from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from headrace.core.sizes import KiB
from headrace.io.ranges import ChunkReader
from headrace.sources.tables.pages import Damage, exactly, varint

CODECS = "UNCOMPRESSED", "SNAPPY", "GZIP", "ZSTD", "BROTLI"
_PIECE = 512 * KiB
# How far back Snappy's encoders refer.
_HISTORY = 64 * KiB
_LONGEST_TAG = 5


def unpacked(chunks: Iterator[bytes], codec: str, size: int, room: int) -> Iterator[bytes]:
    """`size` is that of the result."""
    if codec == "UNCOMPRESSED":
        yield from chunks
    elif 3 * size <= room:
        yield pa.decompress(b"".join(chunks), size, codec.lower(), asbytes=True) if size else b""
    elif codec == "SNAPPY":
        yield from _snappy(ChunkReader(chunks))
    else:
        stream = pa.CompressedInputStream(pa.PythonFile(_AsFile(ChunkReader(chunks)), "r"), codec.lower())
        yield from iter(partial(stream.read, _PIECE), b"")


class _AsFile(io.RawIOBase):
    def __init__(self, reader: ChunkReader) -> None:
        self._reader = reader

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> Any:
        return self._reader.read(size)


def _snappy(reader: ChunkReader) -> Iterator[bytes]:
    """No library streams raw Snappy. This cuts it between elements, and lets Arrow decode each piece."""
    left, data, history = varint(partial(exactly, reader)), b"", b""
    while left > 0:
        more = reader.read(_PIECE) if len(data) < _PIECE else b""
        data += more
        end, size = _whole_elements(data, is_last=len(data) < _PIECE)
        if not size:
            raise Damage("a page ends early")
        if end > len(data):
            data += exactly(reader, end - len(data))
        # What came before goes in front, as a literal, for the copies that refer to it.
        start = b"\xf4" + (len(history) - 1).to_bytes(2, "little") + history if history else b""
        total = len(history) + size
        length = bytes((total >> shift) & 0x7F | 0x80 * (shift < 28) for shift in range(0, 35, 7))
        piece = pa.decompress(
            b"".join([length, start, memoryview(data)[:end]]), total, "snappy", asbytes=True
        )
        yield piece[len(history) :]
        left, data, history = left - size, data[end:], piece[-_HISTORY:]


def _whole_elements(data: bytes, is_last: bool) -> tuple[int, int]:
    """The length of the first elements, the last of which may reach past the data, and of what they give."""
    at, size, stop = 0, 0, len(data) - (0 if is_last else _LONGEST_TAG)
    while at < stop and size < _PIECE:
        tag = data[at]
        if (kind := tag & 3) == 1:
            at, size = at + 2, size + 4 + (tag >> 2 & 7)
        elif kind:
            at, size = at + 2 * kind - 1, size + 1 + (tag >> 2)
        else:
            extra = max((tag >> 2) - 59, 0)
            length = 1 + (int.from_bytes(data[at + 1 : at + 1 + extra], "little") if extra else tag >> 2)
            at, size = at + 1 + extra + length, size + length
    return at, size
