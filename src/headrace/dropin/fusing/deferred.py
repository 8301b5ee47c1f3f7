"""What `Image.open(file).convert("RGB")` gives in a fused dataset: an image that waits for its crop."""

from __future__ import annotations

import io
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image, ImageFile, JpegImagePlugin

from headrace.core.context import Context
from headrace.core.sizes import MiB
from headrace.dropin.fusing.hooks import DATA
from headrace.vision.decode import entropy
from headrace.vision.decode.files import Encoded
from headrace.vision.decode.jpeg import Jpeg
from headrace.vision.pictures import Pictures
from headrace.vision.render.kernels.types import Pixels
from headrace.vision.render.program import Picture
from headrace.vision.render.recipe import Recipe
from headrace.vision.transforms.recorded import Recorded

# The budget is not asked about less.
_SMALL = 4 * MiB


class Deferred:
    """Stands for the core of an ordinary `Image`. Any use but a fused one gets the pixels from Pillow."""

    def __init__(self, image: Image.Image, source: bytes | Image.Image) -> None:
        self._image, self._source = weakref.ref(image), source
        self.on_use: Callable[[], object] = tuple

    @staticmethod
    def of(value: Any) -> Deferred | None:
        core = getattr(value, "_im", None) if type(value) is Image.Image else None
        return core if type(core) is Deferred else None

    @staticmethod
    def image(like: Image.Image, source: bytes | Image.Image) -> Image.Image:
        image = Image.Image()
        image._mode, image._size, image.info = "RGB", like.size, dict(like.info)
        image.im = Deferred(image, source)  # type: ignore[assignment]
        return image

    def __getattr__(self, name: str) -> Any:
        """Pillow's `load` comes here first."""
        return getattr(self.decode(), name)

    def decode(self) -> Any:
        self.on_use()
        core = self.decoded().im
        if (image := self._image()) is not None:
            image.im = core
        return core

    def decoded(self) -> Image.Image:
        return _by_pillow(self._source) if isinstance(self._source, bytes) else self._source

    def recorded(self, pictures: Pictures, like: Image.Image) -> Recorded:
        if isinstance(self._source, Image.Image):
            return Recorded.of(self._source, pictures)
        picture = Picture(like.height, like.width, source=_Jpeg(Encoded("the image", self._source)))
        return Recorded(Recipe(picture), pictures, like.info)


def is_unread(image: Any) -> bool:
    """Whether it is as `Image.open` gave it."""
    return (
        isinstance(image, ImageFile.ImageFile) and bool(image.tile and image.fp) and not image.decoderconfig
    )


def fits(image: Image.Image, context: Context) -> bool:
    size = 3 * image.height * image.width
    return size < _SMALL or context.spare_bytes(size) == size


def deferred(file: ImageFile.ImageFile, convert: Callable[[], Image.Image]) -> Image.Image:
    """Only a JPEG that Pillow cannot fail on waits, so that errors come where the dataset expects them."""
    if entropy.AVAILABLE and type(file) is JpegImagePlugin.JpegImageFile and file.fp:
        if not (data := vars(file).get(DATA)):
            file.fp.seek(0)
            data = file.fp.read()
        if entropy.is_whole(data):
            if file._exclusive_fp:
                file.fp.close()
            vars(file)[DATA] = data
            return Deferred.image(file, data)
    return Deferred.image(converted := convert(), converted)


class _Jpeg(Jpeg):
    def decode(self, buffer: Pixels, reduction: int) -> Pixels:
        """What the window decoder refuses, such as a damaged scan, comes out as it does from Pillow."""
        return np.asarray(_by_pillow(self.file.data))


def _by_pillow(data: bytes | bytearray) -> Image.Image:
    return Image.Image.convert(JpegImagePlugin.JpegImageFile(io.BytesIO(data)), "RGB")
