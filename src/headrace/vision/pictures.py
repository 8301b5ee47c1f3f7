"""Opens a record's image, and runs a program on the images that it reads."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from headrace.core.context import Context
from headrace.io import watching
from headrace.vision.decode.bands import Bands, TiffBands, open_bands
from headrace.vision.decode.conversion import Outcome
from headrace.vision.decode.decoder import Decoder
from headrace.vision.decode.files import encoded_in
from headrace.vision.decode.formats import as_stored
from headrace.vision.decode.jpeg import Jpeg, UnusualJpeg
from headrace.vision.decode.pillow import PillowImage, values_of
from headrace.vision.render import kernels
from headrace.vision.render.kernels import fallback
from headrace.vision.render.kernels.fallback import RGB
from headrace.vision.render.kernels.types import Pixels, Source
from headrace.vision.render.program import Picture, Program, Segment

# What Pillow and NumPy allocate for each byte that they read and write, when they stand in for the kernels.
_FALLBACK_SHARE = 5
# The other orientations undo themselves.
_UNDOING = {6: 8, 8: 6}


class Pictures:
    """For one sample. It closes their files."""

    def __init__(
        self, decoder: Decoder, full_decode: bool, keeps: bool, exif: bool, context: Context
    ) -> None:
        self._decoder, self._context = decoder, context
        self._full_decode, self._keeps, self._exif = full_decode, keeps, exif
        self.files = ExitStack()
        # A dtype whose shape is the number of bands.
        self.pixel = RGB
        self._is_first = True
        self._outcomes: list[tuple[Outcome, str]] = []

    def open(self, record: Mapping[str, Any]) -> Picture:
        if "image" in record:
            return self.of_pixels(record["image"], "the record's image")
        began = perf_counter()
        if record.get("bytes") is None:
            watching.opens(record["path"])
        if (file := encoded_in(record)) is None:
            raise TypeError(f"the record's 'path' is {type(record['path']).__name__}, and no path")
        self.files.callback(file.close)
        source: Jpeg | PillowImage | Bands | TiffBands
        if self._keeps and not file.data.startswith(b"\xff\xd8"):
            source = open_bands(file)
            self._decoder.require_within_limit(source.height, source.width, file)
            self._expect(source.pixel)
        else:
            source = self._decoder.open(file)
            self._expect(np.dtype((np.uint8, (1,))) if self._keeps and source.mode == "L" else RGB)
        self._context.spent("read", perf_counter() - began)
        may_reduce = isinstance(source, Jpeg) and source.can_reduce and not self._full_decode
        turned = getattr(source, "turned", 1)
        orientation = source.orientation if self._exif else _UNDOING.get(turned, turned)
        return Picture(source.height, source.width, orientation, may_reduce, source)

    def as_stored(self, picture: Picture) -> tuple[tuple[int, int], int]:
        """The size of the pixels that are stored, and the orientation that is applied to them."""
        if picture.pixels is not None:
            return (picture.height, picture.width), 1
        stored, orientation = as_stored(picture.source)
        return stored, orientation if self._exif else 1

    def of_pixels(self, image: Any, subject: str) -> Picture:
        pixels = self._as_pixels(image, subject)
        self._expect(np.dtype((pixels.dtype, pixels.shape[2:])))
        return Picture(pixels.shape[0], pixels.shape[1], source=pixels)

    def start_again(self) -> None:
        """For a function's result, which may have other bands."""
        self._is_first = True

    def draw(
        self,
        make_program: Callable[[], Program],
        results: Sequence[NDArray[Any]],
        field_bytes: int = 0,
        make_fields: Callable[[], dict[str, Any]] = dict,
    ) -> dict[str, Any]:
        """Fill the results. The sample's other fields are made while their memory is set aside."""
        # A row of the batch is counted already.
        kept = field_bytes + sum(result.nbytes for result in results if result.base is None)
        while True:
            program = make_program()
            try:
                with self._context.scratch(*self._scratch_for(program), kept) as scratch:
                    self._run(program, scratch)
                    fields = make_fields()
                break
            except UnusualJpeg as unusual:
                for picture in filter(None, (segment.picture for segment in program.segments)):
                    if picture.source is unusual.args[0]:
                        picture.source, picture.may_reduce = PillowImage(picture.source.file), False
        for outcome, name in self._outcomes:
            self._decoder.require_known_depth(outcome, name, self._context)
        return fields

    def _scratch_for(self, program: Program) -> tuple[int, int]:
        """The bytes of its scratch, and of what libraries allocate meanwhile."""
        is_native = self.pixel == RGB and kernels.IN_USE != "fallback"
        buffer, unseen = 0, 0 if is_native else _FALLBACK_SHARE * program.given_bytes
        for segment in program.segments:
            if picture := segment.picture:
                source, own = picture.source, 0
                if isinstance(source, (Jpeg, PillowImage)):
                    buffer = max(buffer, source.buffer_bytes(segment.reduction))
                if not is_native:
                    own = (
                        _FALLBACK_SHARE
                        * picture.height
                        * picture.width
                        * self.pixel.itemsize
                        // segment.reduction**2
                    )
                unseen = max(unseen, own + source.unseen_bytes())
        written = (
            program.scratch_bytes + sum(array.nbytes for array in program.arrays[1:]) if not is_native else 0
        )
        return program.scratch_bytes + buffer, unseen + _FALLBACK_SHARE * written

    def _run(self, program: Program, scratch: Pixels) -> None:
        program.arrays[0], context = scratch, self._context
        for segment in program.segments:
            began = perf_counter()
            pixels, _, origin = self._read(segment, scratch[program.scratch_bytes :]) or (None, 1, (0, 0))
            decoded = perf_counter()
            if self.pixel == RGB:
                kernels.run(segment.calls, program.arrays, pixels, origin)
            else:
                fallback.run(segment.calls, program.arrays, pixels, origin, self.pixel)
            if segment.picture:
                context.spent("decode", decoded - began)
            context.spent("transform", perf_counter() - decoded)
            del pixels

    def _read(self, segment: Segment, buffer: Pixels) -> Source | None:
        if (picture := segment.picture) is None:
            return None
        if isinstance(source := picture.source, (Bands, TiffBands)):
            return Source(np.ascontiguousarray(source.read()))
        found, outcome = self._decoder.decode(source, buffer, segment.reduction, segment.area, self._context)
        self._outcomes.append((outcome, source.file.name))
        return found if self.pixel == RGB else found._replace(pixels=found.pixels[..., :1])

    def _expect(self, pixel: np.dtype[Any]) -> None:
        if not self._is_first and pixel != self.pixel:
            raise ValueError(f"images that are put together must be alike, not {self.pixel} and {pixel}")
        self.pixel, self._is_first = pixel, False

    def _as_pixels(self, image: Any, subject: str) -> NDArray[Any]:
        if isinstance(image, Image.Image):
            if not self._keeps:
                return self._decoder.converted(image, subject, self._context)
            image = values_of(image, as_colours=True)
        if isinstance(image, np.ndarray) and image.size and image.ndim in (2, 3):
            bands = image[..., None] if image.ndim == 2 else image
            if self._keeps and image.dtype.kind in "iuf":
                return np.ascontiguousarray(bands, image.dtype.newbyteorder("="))
            if image.dtype == np.uint8 and bands.shape[2] in (1, 3):
                return np.ascontiguousarray(bands if bands.shape[2] == 3 else bands.repeat(3, axis=2))
        is_array = isinstance(image, np.ndarray)
        found = f"{image.dtype} of shape {image.shape}" if is_array else type(image).__name__
        others = ', or with channels="keep" on other numbers and bands' * is_array
        raise TypeError(
            f"{subject} is {found}, but Load works on uint8 arrays of shape (height, width, 3){others}"
        )
