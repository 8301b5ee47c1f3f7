"""What Pillow passes over in a PNG file: the pixels' checksums, their depth, and metadata after them."""

from __future__ import annotations

import re
import struct
import zlib
from collections.abc import Iterator

from headrace.core.sizes import KiB
from headrace.vision.decode.files import Encoded

_HEAD = struct.Struct(">I4s")
_PIECE = 256 * KiB
# Finding late chunks from the start would read the whole file. An EXIF block has 64 KiB at most.
_TAIL = 72 * KiB
_METADATA = re.compile(b"eXIf|iTXtXML:com\\.adobe\\.xmp\0\0")


def late_metadata(file: Encoded) -> tuple[bytes, bytes]:
    """The EXIF block and the XMP packet near the file's end. Each may be empty."""
    tail, found = file.part(max(file.size - _TAIL, 0), _TAIL), {}
    for name in _METADATA.finditer(tail, 4):
        size, kind = _HEAD.unpack_from(tail, name.start() - 4)
        chunk = tail[name.start() : name.start() + 8 + size]
        if zlib.crc32(chunk[:-4]) == int.from_bytes(chunk[-4:], "big"):  # or it is a part of the pixels
            found[kind] = bytes(chunk[4:-4])
    return found.get(b"eXIf", b""), found.get(b"iTXt", b"")


def significant_bits(file: Encoded) -> int | None:
    for kind, start, size in _chunks(file):
        if kind == b"sBIT":
            return max(file.part(start, min(size, 3))[: 1 if size < 3 else 3], default=None)
    return None


def require_sound(file: Encoded) -> None:
    """zlib's own checksum comes after the last row, where Pillow has stopped."""
    for kind, start, size in _chunks(file):
        if kind == b"IDAT":
            checksum = zlib.crc32(kind)
            for at in range(start, start + size, _PIECE):
                checksum = zlib.crc32(file.part(at, min(_PIECE, start + size - at)), checksum)
            if file.part(start + size, 4) != checksum.to_bytes(4, "big"):
                raise file.error("is cut off or damaged (its pixels fail their checksum)")


def _chunks(file: Encoded) -> Iterator[tuple[bytes, int, int]]:
    """Each one's kind, and where its content lies."""
    at, kind = 8, b""
    while kind != b"IEND" and at + _HEAD.size <= file.size:
        size, kind = _HEAD.unpack(file.part(at, _HEAD.size))
        yield kind, at + _HEAD.size, min(size, file.size - at)
        at += size + 12
