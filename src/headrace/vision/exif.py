"""The one EXIF value that changes pixels. Pillow's parser costs more than resizing does."""

from __future__ import annotations

import struct

_ORIENTATION_TAG = 0x0112


def orientation_in(exif: bytes | bytearray) -> int:
    """From 1 to 8. A block that is damaged, or has no orientation, gives 1: as stored."""
    tiff = exif.removeprefix(b"Exif\0\0")
    order = "<" if tiff.startswith(b"II") else ">"
    try:
        (directory,) = struct.unpack_from(order + "I", tiff, 4)
        (count,) = struct.unpack_from(order + "H", tiff, directory)
        for entry in range(directory + 2, directory + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(order + "HH", tiff, entry)
            if tag == _ORIENTATION_TAG:
                value: int = struct.unpack_from(order + ("I" if kind == 4 else "H"), tiff, entry + 8)[0]
                return value if 1 <= value <= 8 else 1
    except struct.error:
        pass
    return 1
