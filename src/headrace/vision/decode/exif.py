"""The one piece of metadata that changes pixels. Pillow's parser costs more than resizing does."""

from __future__ import annotations

import re
import struct

_ORIENTATION_TAG = 0x0112
_IN_XMP = re.compile(rb"""tiff:Orientation\s*(?:=\s*["']|>)\s*([1-8])\b""")


def orientation_in(exif: bytes, xmp: bytes = b"") -> int:
    """From 1 to 8. EXIF comes first. Blocks that are damaged, or have no orientation, give 1: as stored."""
    if exif and (value := _tag_in(exif.removeprefix(b"Exif\0\0"))) is not None:
        return value if 1 <= value <= 8 else 1
    found = _IN_XMP.search(xmp) if xmp else None
    return int(found[1]) if found else 1


def _tag_in(tiff: bytes) -> int | None:
    order = "<" if tiff.startswith(b"II") else ">"
    try:
        (directory,) = struct.unpack_from(order + "I", tiff, 4)
        (count,) = struct.unpack_from(order + "H", tiff, directory)
        for entry in range(directory + 2, directory + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(order + "HH", tiff, entry)
            if tag == _ORIENTATION_TAG:
                value: int = struct.unpack_from(order + ("I" if kind == 4 else "H"), tiff, entry + 8)[0]
                return value
    except struct.error:
        pass
    return None
