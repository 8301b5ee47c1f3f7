"""What each format says about the depth of 16-bit values, and how Pillow is made to give all of it."""

from __future__ import annotations

import re
import sys
from functools import partial
from typing import IO, Any

import numpy as np
from PIL import Image, ImageFile

from headrace.vision.decode import png
from headrace.vision.decode.conversion import Depth
from headrace.vision.decode.files import Encoded
from headrace.vision.render.kernels.types import Pixels

_WIDE_COLOURS = re.compile(r"(RGB[AX]?|LA);16([BLN])")
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_BITS_PER_SAMPLE, _LARGEST_VALUE_TAGS = 258, (281, 341)
# The start of a JPEG 2000 code stream, and how far after it the first component's depth stands.
_SIZES, _DEPTH_OFFSET = b"\xff\x4f\xff\x51", 42


def depth_of(image: ImageFile.ImageFile, file: Encoded, stream: IO[bytes]) -> Depth | None:
    """None unless the file holds 16-bit values. The image must not be loaded yet."""
    _read_wide_ppm_raw(image)
    has_colours = bool(image.tile and _WIDE_COLOURS.fullmatch(_raw_mode(image.tile[0])))
    if not (has_colours or image.mode.startswith("I")):
        return None
    stated = _stated_bits(image, file)
    low_bytes = partial(_low_bytes, stream) if has_colours else None
    return Depth(stated if stated and 8 <= stated <= 16 else None, image.format == "PNG", low_bytes)


def _stated_bits(image: Any, file: Encoded) -> int | None:
    """16 where Pillow has scaled the values itself. A file that only says 16 states nothing."""
    if image.format == "PNG":
        return bits if (bits := png.significant_bits(file)) != 16 else None
    if image.format == "PPM":
        return 16 if image.tile[0][0] != "raw" and image.tile[0][3][1] < 65535 else None
    if image.format == "JPEG2000":
        at = file.data.find(_SIZES)
        return 16 if at >= 0 and file.part(at + _DEPTH_OFFSET, 1) < b"\x0f" else None
    if image.format != "TIFF":
        return None
    # Some writers put the picture's own brightest value in these tags, which is no depth.
    limits = [int(np.max(image.tag_v2.get(tag, 0))) for tag in _LARGEST_VALUE_TAGS]
    depths = [limit.bit_length() for limit in limits if limit >= 255 and not limit & (limit + 1)]
    bits = min([int(np.max(image.tag_v2[_BITS_PER_SAMPLE])), *depths])
    return bits if bits < 16 else None


def _read_wide_ppm_raw(image: Any) -> None:
    """Pillow's own decoder for these rounds to 8 bits."""
    if image.format == "PPM" and (tile := image.tile[0])[0] == "ppm" and tile[3] == ("RGB", 65535):
        image.tile = [tile._replace(codec_name="raw", args="RGB;16B")]


def _low_bytes(stream: IO[bytes]) -> Pixels:
    """Told the other byte order, Pillow keeps the other byte of each value."""
    image = Image.open(stream)
    _read_wide_ppm_raw(image)
    bands, order = _raw_mode(image.tile[0]).split(";16")
    # Grey with alpha has no other order, but its four bytes can be read as they are.
    mode, wanted = ("RGBA", [1, 1, 1, 3]) if bands == "LA" else (f"{bands};16{_OTHER_ORDER[order]}", ...)
    image.tile = [
        tile._replace(args=mode if isinstance(tile.args, str) else (mode, *(tile.args or ())[1:]))
        for tile in image.tile
    ]
    return np.asarray(image)[:, :, wanted]


def _raw_mode(tile: Any) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)
