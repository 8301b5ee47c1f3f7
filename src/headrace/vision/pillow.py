"""Every other format, through Pillow."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image, UnidentifiedImageError

from headrace.vision.exif import orientation_in
from headrace.vision.files import Encoded, ImageError
from headrace.vision.kernels.types import Pixels

# Converting in strips keeps Pillow's copies small.
_STRIP_PIXELS = 1 << 16
# Bytes a pixel that these decoders hold at their fullest, where that is more than the image itself.
_DECODER_BYTES = {"WEBP": 16, "AVIF": 12, "JPEG2000": 20, "JPEG": 12, "MPO": 12, "TIFF": 8}


class PillowImage:
    can_reduce = False

    def __init__(self, file: Encoded) -> None:
        self._file = file
        with self._naming_the_file():
            self._image = image = Image.open(file.as_file())
        if image.format == "EPS":
            raise file.error("is PostScript, which is a program and is never run. Convert it to PNG.")
        self.width, self.height = image.size
        self.format, self.mode = image.format or "", image.mode
        exif = image.info.get("exif")
        # Pillow turns a TIFF upright itself.
        self.orientation = orientation_in(exif) if isinstance(exif, bytes) and image.format != "TIFF" else 1

    def unseen_bytes(self) -> int:
        pixels = self.height * self.width
        decoder = _DECODER_BYTES.get(self.format, 4)
        return self._file.size + decoder * pixels + 16 * min(pixels, _STRIP_PIXELS)

    def buffer_bytes(self, reduction: int) -> int:
        return 3 * self.height * self.width

    def decode(self, buffer: Pixels, reduction: int, rows: int) -> Pixels:
        image, width = self._image, self.width
        pixels = buffer[: 3 * rows * width].reshape(rows, width, 3)
        step = max(1, _STRIP_PIXELS // width)
        with self._naming_the_file():
            try:
                image.load()
                if image.size != (width, self.height):
                    raise ValueError(f"its header says {width}x{self.height}, but it is {image.size}")
                if image.mode == "I" and image.format not in ("PNG", "PPM"):
                    raise ValueError("signed and 32-bit values have no one scale; use a function of your own")
                for top in range(0, rows, step):
                    pixels[top : top + step] = to_rgb(image.crop((0, top, width, min(top + step, rows))))
            finally:
                image.close()
        return pixels

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except UnidentifiedImageError:
            start = bytes(self._file.data[:16])
            raise self._file.error(
                f"is no image, or its header is damaged: it starts with {start!r}"
            ) from None
        except Image.DecompressionBombError as error:
            raise self._file.error(
                f"is past Pillow's pixel limit, Image.MAX_IMAGE_PIXELS ({error})"
            ) from None
        except (MemoryError, ImageError):
            raise
        except Exception as error:  # Pillow's decoders raise many types
            raise self._file.error(f"is cut off, damaged or unsupported ({error})") from error
        finally:
            self._file.raise_storage_failure()


def to_rgb(image: Image.Image) -> Pixels:
    """Pixels that broadcast to (height, width, 3). Alpha is dropped."""
    if image.mode.startswith(("I", "F")):
        values, white = np.asarray(image), 1 if image.mode == "F" else 65535
        if not (values.min() >= 0 and values.max() <= white):
            raise ValueError(f"its values lie outside 0 to {white}; scale them in a function of your own")
        return np.asarray(values * 255 + 0.5 if image.mode == "F" else values >> 8).astype(np.uint8)[
            ..., None
        ]
    if "transparency" in image.info:
        image = image.convert("RGBA")  # going straight to RGB makes Pillow warn
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
