"""Ordinary JPEG files, through libjpeg-turbo."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import simplejpeg
from PIL import Image

from headrace.vision.exif import orientation_in
from headrace.vision.files import Encoded
from headrace.vision.kernels.types import Pixels

_SEQUENTIAL, _PROGRESSIVE = (0xC0, 0xC1), 0xC2
_START_OF_SCAN, _RESTART_INTERVAL, _JFIF, _EXIF = 0xDA, 0xDD, 0xE0, 0xE1
_END = b"\xff\xd9"
# Below this width, several of libjpeg's scales give the same size, and simplejpeg picks by size.
NARROWEST_REDUCED = 64
# The warnings after which libjpeg would carry on with made-up pixels.
_DAMAGE = ("premature end", "bad huffman", "instead of rst", "bad arithmetic")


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
    """Raises UnusualJpeg for anything but an 8-bit Huffman JPEG."""

    height = width = 0
    orientation = 1
    format = "JPEG"

    def __init__(self, file: Encoded) -> None:
        self.file = file
        self._frame = self._scan = 0
        self.restarts = False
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

    def decode(self, buffer: Pixels, reduction: int, rows: int) -> Pixels:
        """At least the first `rows` rows of the image made `reduction` times smaller."""
        file, height = self.file, self.height
        file.read(file.size)
        data = file.data
        ends = data.rfind(_END, self._scan) >= 0
        # An interrupted download can leave zeros, which decode without complaint.
        if not ends and (not self._one_scan or data.endswith(bytes(16))):
            raise file.error("is cut off: the JPEG data stop before their end")
        if not ends:
            data += _END  # some writers leave out just this; a real cut still fails below
        elif self._one_scan and not self.restarts:
            # Told that the image is shorter, libjpeg stops there. Chroma upsampling looks two rows ahead.
            height = min(height, (rows + 2) * reduction)
        shape = -(-height // reduction), -(-self.width // reduction), self._channels
        colours = "RGB" if self._channels == 3 else "CMYK"
        height_field = slice(self._frame + 5, self._frame + 7)
        data[height_field] = height.to_bytes(2, "big")
        try:
            simplejpeg.decode_jpeg(data, colours, min_height=shape[0], min_width=shape[1], buffer=buffer)
        except ValueError as error:
            message = str(error)
            if any(sign in message.lower() for sign in _DAMAGE):
                raise file.error(f"is cut off or damaged ({message})") from None
            # Bytes left before the end marker are found only once every row has been written.
            left_over = message.endswith("extraneous bytes before marker 0xd9")
            if not (left_over and self._one_scan):
                raise UnusualJpeg from None
        finally:
            data[height_field] = self.height.to_bytes(2, "big")
        pixels = buffer[: math.prod(shape)].reshape(shape)
        if colours == "CMYK":  # stored inverted, as Adobe's programs do
            return np.asarray(
                Image.frombytes("CMYK", shape[1::-1], pixels.data, "raw", "CMYK;I").convert("RGB")
            )
        return pixels

    def _read_header(self) -> None:
        file, at, oriented = self.file, 2, False
        while not self._scan:
            if at + 4 > len(file.data):
                self._read_to(at + 4)
            data = file.data
            marker, end = data[at + 1], at + 2 + (data[at + 2] << 8 | data[at + 3])
            # Harmless faults are mended, as libjpeg's warning about one would hide a later one about damage.
            if data[at] != 0xFF or marker == 0xFF:
                data[at] = 0xFF  # stray bytes become padding
                at += 1
                continue
            if marker < 0xC0 or 0xD0 <= marker <= 0xD9:
                raise UnusualJpeg
            if end > len(data):
                self._read_to(end)
                data = file.data
            if marker in _SEQUENTIAL or marker == _PROGRESSIVE:
                if self._frame or end - at < 13:
                    raise UnusualJpeg
                self._frame = at
            elif marker == _START_OF_SCAN:
                if not self._frame or end - at < 10:
                    raise UnusualJpeg
                self._scan = at
            elif marker == _RESTART_INTERVAL:
                self.restarts = any(data[at + 4 : end])
            elif marker == _JFIF and data.startswith(b"JFIF\0", at + 4) and end - at > 9:
                data[at + 9] = 1  # the only major version
            elif marker == _EXIF and not oriented and data.startswith(b"Exif\0\0", at + 4):
                self.orientation, oriented = orientation_in(data[at + 4 : end]), True
            at = end

    def _read_to(self, end: int) -> None:
        if end > self.file.size:
            raise self.file.error("is cut off: it ends inside its JPEG header")
        self.file.read(2 * end)
