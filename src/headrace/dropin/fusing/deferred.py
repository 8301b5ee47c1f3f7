"""What `Image.open(file).convert("RGB")` gives in a fused dataset: an image that waits for its crop."""

from __future__ import annotations

import io
from collections.abc import Callable
from functools import partial
from typing import Any

from PIL import Image, ImageFile, JpegImagePlugin

from headrace.core.context import Context
from headrace.core.sizes import MiB
from headrace.dropin.fusing.hooks import REOPEN
from headrace.vision.decode import entropy
from headrace.vision.decode.files import Encoded, ImageError
from headrace.vision.decode.indexed import index_of
from headrace.vision.decode.jpeg import Jpeg, UnusualJpeg
from headrace.vision.pictures import Pictures
from headrace.vision.render.program import Picture
from headrace.vision.render.recipe import Recipe
from headrace.vision.transforms.lazy import LazyImage
from headrace.vision.transforms.recorded import Recorded

# The budget is not asked about less.
_SMALL = 4 * MiB


class Deferred(LazyImage):
    """Any use but a fused one gets the pixels from Pillow."""

    def __init__(self, like: Image.Image, source: Jpeg | Image.Image, data: bytes = b"") -> None:
        super().__init__(like.size, like.info)
        self._source, self._data = source, data
        self._on_use: Callable[[], object] = tuple

    def on_use(self, callback: Callable[[], object]) -> None:
        self._on_use = callback

    def materialise(self) -> None:
        self._on_use()
        super().materialise()

    def make(self) -> Image.Image:
        if isinstance(self._source, Image.Image):
            return self._source
        return Image.Image.convert(JpegImagePlugin.JpegImageFile(io.BytesIO(self._data)), "RGB")

    def recorded(self, pictures: Pictures) -> Recorded:
        if isinstance(self._source, Image.Image):
            return Recorded.of(self._source, pictures)
        return Recorded(Recipe(Picture(self.height, self.width, source=self._source)), pictures, self.info)


def is_unread(image: Any) -> bool:
    """Whether it is as `Image.open` gave it."""
    return (
        isinstance(image, ImageFile.ImageFile) and bool(image.tile and image.fp) and not image.decoderconfig
    )


def fits(image: Image.Image, context: Context) -> bool:
    size = 3 * image.height * image.width
    return size < _SMALL or context.spare_bytes(size) == size


def deferred(file: ImageFile.ImageFile, convert: Callable[[], Image.Image], context: Context) -> Deferred:
    """Only a JPEG that is sound to its end waits, so that errors come where the dataset expects them."""
    if entropy.AVAILABLE and type(file) is JpegImagePlugin.JpegImageFile and file.fp:
        file.fp.seek(0)
        data = file.fp.read()
        if jpeg := _sound_jpeg(data, file, context):
            if file._exclusive_fp:
                file.fp.close()
            vars(file)[REOPEN] = partial(io.BytesIO, data)
            return Deferred(file, jpeg, data)
    return Deferred(converted := convert(), converted)


def _sound_jpeg(data: bytes, file: ImageFile.ImageFile, context: Context) -> Jpeg | None:
    try:
        jpeg = Jpeg(Encoded(file.filename or "the image", data))
    except (UnusualJpeg, ImageError):
        return None
    # Pillow refuses a file without its end marker, unless it has been told otherwise.
    is_usual = jpeg.is_plain and (jpeg.width, jpeg.height) == file.size and jpeg.has_end_marker()
    return jpeg if is_usual and jpeg.mode == file.mode and index_of(jpeg, context) else None
