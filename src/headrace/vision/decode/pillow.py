"""Every other format, through Pillow."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageMode, UnidentifiedImageError

from headrace.vision.decode import png
from headrace.vision.decode.conversion import STRIP_PIXELS, Conversion, Outcome, Unconvertible
from headrace.vision.decode.depth import depth_of
from headrace.vision.decode.exif import orientation_in
from headrace.vision.decode.files import Encoded, ImageError
from headrace.vision.render.kernels.types import Pixels

# Bytes a pixel that these decoders hold at their fullest, where that is more than the image itself.
_DECODER_BYTES = {"WEBP": 12, "AVIF": 12, "JPEG2000": 20, "JPEG": 12, "MPO": 12}
# And that narrowing 16 bits takes for each band.
_NARROWING_BYTES = 8
_ORIENTATION, _ROWS_PER_STRIP, _TILE_LENGTH = 274, 278, 323
_BITS, _PHOTOMETRIC, _SAMPLES, _EXTRA_SAMPLES, _SAMPLE_FORMAT = 258, 262, 277, 338, 339
_UNSPECIFIED, _PREMULTIPLIED, _SIGNED, _WHITE_IS_ZERO = 0, 1, 2, 0


class PillowImage:
    can_reduce = False

    def __init__(self, file: Encoded) -> None:
        self.file = file
        stream = file.as_file()
        with self._naming_the_file():
            self._image = image = Image.open(stream)
            self.depth = depth_of(image, file, stream)
            self.exif, self.orientation = self._orientation()
            # Pillow turns a TIFF upright itself, and gives that size.
            turn: Any = getattr(image, "tag_v2", {}).get(_ORIENTATION) if image.format == "TIFF" else 1
            self.turned: int = turn if turn in range(1, 9) else 1
        if image.format == "EPS":
            raise file.error("is PostScript, which is a program and is never run. Convert it to PNG.")
        self.width, self.height = image.size
        self.format, self.mode = image.format or "", image.mode
        self.has_alpha = image.has_transparency_data

    def unseen_bytes(self) -> int:
        pixels = self.height * self.width
        narrowing = _NARROWING_BYTES * Image.getmodebands(self.mode) if self.depth else 0
        each = _DECODER_BYTES.get(self.format, 4) + narrowing
        encoded = self._tiff_bytes(self._image) if self.format == "TIFF" else self.file.size
        return encoded + each * pixels + 24 * min(pixels, STRIP_PIXELS)

    def buffer_bytes(self, reduction: int) -> int:
        """WebP's pixels get their memory once its decoder has let go of much more."""
        return 0 if self.format == "WEBP" else 3 * self.height * self.width

    def decode(self, buffer: Pixels, conversion: Conversion) -> tuple[Pixels, Outcome]:
        shape = self.height, self.width, 3
        with self._loaded() as image:
            if image.mode == "I" and image.format not in ("PNG", "PPM"):
                raise ValueError('signed and 32-bit values have no one scale; pass channels="keep" to Load')
            pixels = (
                np.empty(shape, np.uint8)
                if self.format == "WEBP"
                else buffer[: 3 * image.height * image.width]
            )
            return (pixels := pixels.reshape(shape)), conversion.write(image, self.depth, pixels)

    def values(self, as_colours: bool) -> NDArray[Any]:
        """Every band as it is stored, on the last axis. A palette gives its colours, or else its numbers."""
        with self._loaded() as image:
            values = values_of(image, as_colours)
            if self.depth and self.depth.low_bytes:
                values = values.astype(np.uint16) << 8 | self.depth.low_bytes()
            return values.astype(self.pixel.base, copy=False) if as_colours else values

    @property
    def pixel(self) -> np.dtype[Any]:
        """The type and the bands of `values`, as colours."""
        mode = ImageMode.getmode(_mode_for(self._image, as_colours=True))
        is_wide = self.depth and (self.depth.low_bytes or self.format in ("PNG", "PPM"))
        return np.dtype((np.dtype("u2" if is_wide else mode.typestr).newbyteorder("="), (len(mode.bands),)))

    def drops_bands(self) -> bool:
        """Whether a TIFF has bands that are neither colours nor alpha."""
        tags = getattr(self._image, "tag_v2", {}) if self.format == "TIFF" else {}
        return _UNSPECIFIED in tags.get(_EXTRA_SAMPLES, ()) or tags.get(_SAMPLES, 1) > Image.getmodebands(
            self.mode
        )

    def has_more_bands(self) -> bool:
        """Whether `values` would not give all of a TIFF as it is."""
        tiff: Any = self._image
        is_exact = (
            self.mode in ("L", "I;16", "I;16B", "F", "P", "1", "RGB", "RGBA", "LA") and not tiff.is_animated
        )
        is_wide = max(tiff.tag_v2.get(_BITS, (1,))) > 8 * self.pixel.base.itemsize
        tags = tiff.tag_v2
        is_altered = (
            _SIGNED in tags.get(_SAMPLE_FORMAT, ())
            or _PREMULTIPLIED in tags.get(_EXTRA_SAMPLES, ())
            or (tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO and self.mode != "1")
            or (self.mode == "F" and tags.prefix == b"MM")  # which it swaps twice, if it is compressed
        )
        return self.drops_bands() or is_wide or not is_exact or is_altered

    @contextmanager
    def _loaded(self) -> Iterator[Image.Image]:
        image: Any = self._image
        with self._naming_the_file():
            try:
                if self.format == "WEBP":
                    yield _first_frame(image)
                    return
                if self.format == "PNG":
                    png.require_sound(self.file)
                read = getattr(image, "load_read", lambda size: image.fp.read(size))
                image.load_read = partial(_more, read)
                image.load()
                if image.size != (self.width, self.height):
                    raise ValueError(f"its header says {self.width}x{self.height}, but it is {image.size}")
                yield image
            finally:
                vars(image).pop("load_read", None)
                image.close()

    def _tiff_bytes(self, tiff: Any) -> int:
        """libtiff maps the file and decodes a strip or a tile at a time. Turning an image copies it."""
        rows = tiff.tag_v2.get(_TILE_LENGTH) or tiff.tag_v2.get(_ROWS_PER_STRIP)
        rows = min(rows, self.height) if isinstance(rows, int) else self.height
        rows = self.height if tiff.tag_v2.get(_ORIENTATION, 1) != 1 else rows * tiff.use_load_libtiff
        return 4 * self.width * rows + (self.file.size if tiff.use_load_libtiff else len(self.file.data))

    def _orientation(self) -> tuple[bytes, int]:
        """With the EXIF block that precedes the pixels."""
        info, format = self._image.info, self._image.format
        if format == "TIFF":
            return b"", 1
        exif, xmp = (value if isinstance(value := info.get(name), bytes) else b"" for name in ("exif", "xmp"))
        late_exif, late_xmp = png.late_metadata(self.file) if format == "PNG" and not exif else (b"", b"")
        with suppress(ValueError):  # ImageMagick writes it as three lines of heading, and then in hex
            late_exif = late_exif or bytes.fromhex(info.get("Raw profile type exif", "").split("\n", 3)[-1])
        return exif, orientation_in(exif or late_exif, xmp or late_xmp)

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except UnidentifiedImageError:
            start = bytes(self.file.data[:16])
            advice = '. For a TIFF of many bands, pass channels="keep" to Load.' * start.startswith(
                (b"II", b"MM")
            )
            raise self.file.error(
                f"is no image, or its header is damaged: it starts with {start!r}{advice}"
            ) from None
        except Image.DecompressionBombError as error:
            raise self.file.error(f"is past Pillow's pixel limit, Image.MAX_IMAGE_PIXELS ({error})") from None
        except Unconvertible as error:
            raise self.file.error(str(error)) from None
        except (MemoryError, ImageError):
            raise
        except Exception as error:  # Pillow's decoders raise many types
            raise self.file.error(f"is cut off, damaged or unsupported ({error})") from error
        finally:
            self.file.raise_storage_failure()


def values_of(image: Image.Image, as_colours: bool) -> NDArray[Any]:
    if image.mode == "1" and not as_colours:
        return np.asarray(np.asarray(image.convert("L"))[..., None] & 1)
    mode = _mode_for(image, as_colours)
    values: NDArray[Any] = np.asarray(image if mode == image.mode else image.convert(mode))
    values = np.asarray(values, values.dtype.newbyteorder("="))
    return values.reshape(image.height, image.width, -1)


def _mode_for(image: Image.Image, as_colours: bool) -> str:
    if image.mode in ("P", "PA") and as_colours:
        return "RGBA" if image.has_transparency_data else "RGB"
    return {"1": "L", "RGBX": "RGB", "YCbCr": "RGB"}.get(image.mode, image.mode)


def _first_frame(webp: Any) -> Image.Image:
    """`load` would copy it once more, beside the decoder's two canvases."""
    data = vars(webp).pop("_decoder").get_next()[0]
    return Image.frombuffer(webp.rawmode, webp.size, data, "raw", webp.rawmode, 0, 1)


def _more(read: Callable[[int], bytes], size: int) -> bytes:
    """Many libraries set Pillow's LOAD_TRUNCATED_IMAGES, which would fill what is missing with black."""
    with suppress(IndexError, struct.error):
        if data := read(size):
            return data
    raise EOFError("it ends before its last pixel")
