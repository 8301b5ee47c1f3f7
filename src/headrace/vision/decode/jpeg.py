"""Ordinary JPEG files, through libjpeg-turbo."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import simplejpeg
from PIL import Image

from headrace.vision.decode.exif import orientation_in
from headrace.vision.decode.files import Encoded
from headrace.vision.decode.jpeg_damage import damage_behind, walk_fails
from headrace.vision.render.kernels.types import Pixels

_SEQUENTIAL = 0xC0, 0xC1
# Also progressive ones, and those with arithmetic codes.
_FRAMES = *_SEQUENTIAL, 0xC2, 0xC9, 0xCA
_NO_SEGMENT = frozenset({0, 1, *range(0xD0, 0xD8)})
_START_OF_SCAN, _JFIF, _EXIF, _ADOBE = 0xDA, 0xE0, 0xE1, 0xEE
_END = b"\xff\xd9"
_XMP = b"http://ns.adobe.com/xap/1.0/\0"
# Below this width, several of libjpeg's scales give the same size, and simplejpeg picks by size.
NARROWEST_REDUCED = 64
# libjpeg decodes any sampling, but the interface that simplejpeg uses names only the usual ones.
_NO_SAMPLING = "Could not determine subsampling"


class McuGrid(NamedTuple):
    """The units that a scan is coded in."""

    width: int
    height: int
    columns: int
    rows: int
    is_subsampled: bool


class UnusualJpeg(Exception):
    """Something that Pillow may cope with."""


class Jpeg:
    """Raises UnusualJpeg for anything but an 8-bit, lossy JPEG."""

    height = width = 0
    format = "JPEG"

    def __init__(self, file: Encoded) -> None:
        self.file = file
        self._frame = self._scan = self._colour_transform = 0
        self._read_header()
        data, frame = file.data, self._frame
        self.height, self.width = (
            data[frame + 5] << 8 | data[frame + 6],
            data[frame + 7] << 8 | data[frame + 8],
        )
        components = data[frame + 9]
        if data[frame + 4] != 8 or components not in (1, 3, 4) or not self.height or not self.width:
            raise UnusualJpeg
        self._one_scan = data[frame + 1] in _SEQUENTIAL and data[self._scan + 4] == components
        self._channels = max(components, 3)
        self.mode = {1: "L", 3: "RGB", 4: "CMYK"}[components]
        self.is_plain = self._one_scan and components < 4
        self.can_reduce = self.width >= NARROWEST_REDUCED

    def mcu_grid(self) -> McuGrid:
        data, frame = self.file.data, self._frame
        sampling = data[frame + 11 : frame + 20 : 3] if self.mode == "RGB" else b"\x11"
        width, height = 8 * (max(sampling) >> 4 or 1), 8 * (max([byte & 15 for byte in sampling]) or 1)
        is_subsampled = min(sampling) != max(sampling)
        return McuGrid(width, height, -(-self.width // width), -(-self.height // height), is_subsampled)

    def unseen_bytes(self) -> int:
        """What decoding allocates besides the pixels: the file, a window cut from it, or coefficients."""
        size = (
            self.file.size * (4 if self.is_plain else 1)
            + 192 * self.width
            + 14 * self.height * self.width * (self._channels == 4)
        )
        if self._one_scan:
            return size
        data, frame = self.file.data, self._frame
        blocks = [
            (byte >> 4) * (byte & 15) for byte in data[frame + 11 : frame + 10 + 3 * data[frame + 9] : 3]
        ]
        return size + 2 * self.height * self.width * sum(blocks) // max(*blocks, 1)

    def buffer_bytes(self, reduction: int) -> int:
        return self._channels * -(-self.height // reduction) * -(-self.width // reduction)

    def decode(self, buffer: Pixels, reduction: int) -> Pixels:
        """The whole image, made `reduction` times smaller."""
        file = self.file
        file.read(file.size)
        data = file.data
        if data.rfind(_END, self._scan) < 0:
            # An interrupted download can leave zeros, which decode without complaint.
            if not self._one_scan or data.endswith(bytes(16)):
                raise file.error("is cut off: the JPEG data stop before their end")
            data += _END  # some writers leave out just this; a real cut still fails below
        shape = -(-self.height // reduction), -(-self.width // reduction), self._channels
        colours = "RGB" if self._channels == 3 else "CMYK"
        decode = partial(
            simplejpeg.decode_jpeg, data, colours, min_height=shape[0], min_width=shape[1], buffer=buffer
        )
        try:
            decode()
        except ValueError as error:
            if _NO_SAMPLING in str(error):
                raise (
                    file.error("is cut off or damaged") if walk_fails(data) else UnusualJpeg(self)
                ) from None
            if damage := damage_behind(str(error), data, self._scan):
                raise file.error(f"is cut off or damaged ({damage})") from None
            decode(strict=False)
        pixels = buffer[: math.prod(shape)].reshape(shape)
        if colours == "CMYK":  # stored inverted, as Adobe's programs do
            return np.asarray(
                Image.frombytes("CMYK", shape[1::-1], pixels.data, "raw", "CMYK;I").convert("RGB")
            )
        return pixels

    def _read_header(self) -> None:
        """Harmless faults are mended, as libjpeg's warning about one would hide a later one about damage."""
        file, at = self.file, 2
        exif = xmp = b""
        while not self._scan:
            if at + 4 > len(file.data):
                self._read_to(at + 4)
            data = file.data
            marker, end = data[at + 1], at + 2 + (data[at + 2] << 8 | data[at + 3])
            if data[at] != 0xFF or marker == 0xFF or marker in _NO_SEGMENT:
                stray = 2 if data[at] == 0xFF != marker else 1
                data[at : at + stray] = b"\xff" * stray  # now padding
                at += stray
                continue
            if marker < 0xC0 or marker in (0xD8, 0xD9):
                raise UnusualJpeg
            if end > len(data):
                self._read_to(end)
                data = file.data
            if marker in _FRAMES:
                if self._frame or end - at < 13:
                    raise UnusualJpeg
                self._frame = at
            elif marker == _START_OF_SCAN:
                if not self._frame or end - at < 10:
                    raise UnusualJpeg
                if data[self._frame + 1] in _SEQUENTIAL:
                    data[end - 3 : end] = b"\0\x3f\0"  # all the coefficients, whatever it says
                self._scan = at
            elif marker == _JFIF and data.startswith(b"JFIF\0", at + 4) and end - at > 9:
                data[at + 9] = 1  # the only major version
            elif marker == _ADOBE and data.startswith(b"Adobe", at + 4) and end - at > 15:
                self._colour_transform = at + 15
            elif marker == _EXIF and data.startswith(b"Exif\0\0", at + 4):
                exif = exif or bytes(data[at + 4 : end])
            elif marker == _EXIF and data.startswith(_XMP, at + 4):
                xmp = xmp or bytes(data[at + 4 : end])
            at = end
        if self._colour_transform and data[self._colour_transform]:
            data[self._colour_transform] = 2 if data[self._frame + 9] == 4 else 1  # as libjpeg assumes
        self.exif, self.orientation = exif, orientation_in(exif, xmp)

    def _read_to(self, end: int) -> None:
        if end > self.file.size:
            raise self.file.error("is cut off: it ends inside its JPEG header")
        self.file.read(2 * end)
