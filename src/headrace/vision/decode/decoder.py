"""From a file to RGB pixels, by the same rules for `Load` and for `headrace check`."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from typing import Any

import numpy as np
from PIL import Image

from headrace.core.context import Context
from headrace.core.errors import printable, whole_number
from headrace.io import paths
from headrace.plan.examples import MOST_EXAMPLES
from headrace.vision.decode.conversion import DIM_BITS, WHITE, Conversion, Outcome, Unconvertible
from headrace.vision.decode.files import Encoded, ImageError, encoded_in
from headrace.vision.decode.formats import open_image
from headrace.vision.decode.indexed import decode_part
from headrace.vision.decode.jpeg import Jpeg, UnusualJpeg
from headrace.vision.decode.pillow import PillowImage
from headrace.vision.ops.arguments import colour
from headrace.vision.render.kernels.types import Area, Pixels, Source

MAX_PIXELS = 250_000_000
_WIDE_SUFFIXES = ".png", ".tif", ".tiff", ".pgm", ".ppm", ".pnm", ".jp2"


class UnknownDepth(ImageError):
    """The fault of a set, and not of the image that showed it."""


class Decoder:
    def __init__(
        self, background: Any = WHITE, bits: int | None = None, max_pixels: int = MAX_PIXELS
    ) -> None:
        """The arguments are `Load`'s."""
        if bits is not None and not 8 <= whole_number("bits", bits) <= 16:
            raise ValueError(f"bits must be from 8 to 16, not {bits}")
        self.conversion = Conversion(None if background is None else colour(background, "background"), bits)
        self.max_pixels = whole_number("max_pixels", max_pixels, 1)
        self._examples: Callable[[], Iterable[Any]] = tuple
        # Whether the set uses all 16 bits, once its examples have shown it.
        self._uses_16_bits: bool | None = None

    def in_set(self, examples: Callable[[], Iterable[Any]]) -> Decoder:
        decoder = copy.copy(self)
        decoder._examples, decoder._uses_16_bits = examples, None
        return decoder

    def open(self, file: Encoded) -> Jpeg | PillowImage:
        source = open_image(file)
        self.require_within_limit(source.height, source.width, file)
        if isinstance(source, PillowImage) and source.drops_bands():
            raise file.error('has bands that RGB has no room for. Pass channels="keep" to Load.')
        return source

    def require_within_limit(self, height: int, width: int, file: Encoded) -> None:
        if height * width > self.max_pixels:
            raise file.error(
                f"has {width}x{height} pixels, past the limit of {self.max_pixels:,}. "
                "If it is meant to, pass max_pixels= to Load."
            )

    def decode(
        self, source: Jpeg | PillowImage, buffer: Pixels, reduction: int, area: Area, context: Context
    ) -> tuple[Source, Outcome]:
        """Pixels that cover `area`. It raises UnusualJpeg for a file that Pillow has to take over."""
        if isinstance(source, Jpeg):
            part = decode_part(source, buffer, reduction, area, context)
            return part or Source(source.decode(buffer, reduction), reduction), Outcome()
        pixels, outcome = source.decode(buffer, self.conversion)
        return Source(pixels), outcome

    def try_whole(self, source: Jpeg | PillowImage, context: Context) -> Outcome:
        """Decode all of it, only to see how that goes."""
        try:
            with context.scratch(source.buffer_bytes(1), source.unseen_bytes()) as buffer:
                return self.decode(source, buffer, 1, Area(0, source.height, 0, source.width), context)[1]
        except UnusualJpeg:
            return self.try_whole(PillowImage(source.file), context)

    def converted(self, image: Image.Image, name: str, context: Context) -> Pixels:
        pixels = np.empty((image.height, image.width, 3), np.uint8)
        try:
            outcome = self.conversion.write(image, None, pixels)
        except Unconvertible as error:
            raise ValueError(f"{name} {error}") from None
        self.require_known_depth(outcome, getattr(image, "filename", "") or name, context)
        return pixels

    def require_known_depth(self, outcome: Outcome, name: str, context: Context) -> None:
        """A dark frame and a 12-bit one look alike, so the set decides. No scratch may be held."""
        if not outcome.is_dim:
            return
        if self._uses_16_bits is None:
            self._uses_16_bits = self._any_is_bright(self._examples(), context)
        bright = self._uses_16_bits
        if not (self._any_is_bright(_files_beside(name), context) if bright is None else bright):
            raise context.fatal(
                UnknownDepth(
                    f"{printable(name)} has 16-bit values that never pass {2**DIM_BITS - 1:,}, as do the "
                    "others of its set that were tried, so it would come out nearly black. Say how many bits "
                    "are in use: pass bits=12 to Load for a 12-bit sensor, or bits=16 if they are that dark."
                )
            )

    def _any_is_bright(self, records: Iterable[Any], context: Context) -> bool | None:
        """None if there is no 16-bit image of unstated depth among them."""
        found = None
        for record in records:
            context.pulse()
            if (is_dim := self._is_dim(record, context)) is False:
                return True
            found = False if is_dim else found
        return found

    def _is_dim(self, record: Any, context: Context) -> bool | None:
        # What cannot be read says nothing here, and fails in its own turn.
        with suppress(ImageError, FileNotFoundError, IsADirectoryError):
            if file := encoded_in(record):
                with closing(file):
                    if isinstance(source := self.open(file), PillowImage) and source.depth:
                        return self.try_whole(source, context).is_dim
        return None


def _files_beside(path: str) -> Iterator[str]:
    """They stand for a set whose records cannot be seen, such as a generator's."""
    if paths.has_suffix(path, _WIDE_SUFFIXES) and paths.can_list(path) and paths.isfile(path):
        folder = paths.dirname(paths.abspath(path))
        names = sorted(name for name, _ in paths.entries(folder) if paths.has_suffix(name, _WIDE_SUFFIXES))
        for name in itertools.islice(names, 0, None, len(names) // MOST_EXAMPLES + 1):
            yield paths.join(folder, name)
