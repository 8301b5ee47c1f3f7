"""Decodes only a window of a JPEG, through its entropy index, which it finds or builds."""

from __future__ import annotations

from time import perf_counter

import simplejpeg

from headrace.core.context import Context
from headrace.vision.decode import entropy
from headrace.vision.decode.index_store import Indexes
from headrace.vision.decode.jpeg import NARROWEST_REDUCED, Jpeg, McuGrid
from headrace.vision.render.kernels.types import Area, Pixels, Source

# Left, top, right and bottom.
Mcus = tuple[int, int, int, int]

# An index that would save a smaller share of the scan is not worth its memory.
_LEAST_SAVING = 0.12
_SMALLEST_FILE = 4096
# Upsampling chroma reads this many pixels to each side.
_CHROMA_REACH = 2


def decode_part(jpeg: Jpeg, buffer: Pixels, reduction: int, area: Area, context: Context) -> Source | None:
    """Pixels that cover `area` of the reduced image, or None if libjpeg is to decode and judge all of it.

    A file without an index is walked to its end, so only a sound one gets pixels or an index.
    """
    if not (entropy.AVAILABLE and jpeg.is_plain):
        return None
    jpeg.file.read(jpeg.file.size)
    if not _is_worth_an_index(jpeg, reduction, area):
        return _decode_natively(jpeg, b"", reduction, area, buffer)[0]
    began, indexes = perf_counter(), Indexes(context)
    key, index = indexes.find(0, jpeg.file.data)
    context.spent("index", perf_counter() - began)
    if index is None:
        part, index = _decode_natively(jpeg, b"", reduction, area, buffer)
        index = index or entropy.build(jpeg.file.data) or b""
        indexes.keep(0, key, index)
        if part:
            return part
    return decode_area(jpeg, index, reduction, area, buffer) if index else None


def decode_area(jpeg: Jpeg, index: bytes, reduction: int, area: Area, buffer: Pixels) -> Source | None:
    if decoded := _decode_natively(jpeg, index, reduction, area, buffer)[0]:
        return decoded
    grid = jpeg.mcu_grid()
    mcus = _window_of(grid, reduction, area)
    part = entropy.cut(jpeg.file.data, index, mcus)
    return _decode_window(part, jpeg, grid, mcus, reduction, buffer) if part else None


def _decode_natively(
    jpeg: Jpeg, index: bytes, reduction: int, area: Area, buffer: Pixels
) -> tuple[Source | None, bytes]:
    """With the index that the same walk made, if it was given none."""
    if (made := entropy.decode(jpeg.file.data, index, reduction, area, buffer)) is None:
        return None, b""
    height, width = area.bottom - area.top, area.right - area.left
    return Source(
        buffer[: 3 * height * width].reshape(height, width, 3), reduction, (area.top, area.left)
    ), made


def _is_worth_an_index(jpeg: Jpeg, reduction: int, area: Area) -> bool:
    wanted = (area.right - area.left) * (area.bottom - area.top) * reduction**2
    return jpeg.file.size >= _SMALLEST_FILE and wanted < (1 - _LEAST_SAVING) * jpeg.width * jpeg.height


def _window_of(grid: McuGrid, reduction: int, area: Area) -> Mcus:
    """With the margin that makes `area` exact."""
    margin = _CHROMA_REACH * grid.is_subsampled
    left = max((area.left - margin) * reduction // grid.width, 0)
    right = min(-(-(area.right + margin) * reduction // grid.width), grid.columns)
    # libjpeg treats very narrow pictures otherwise. The last column may be a single pixel.
    least = NARROWEST_REDUCED // grid.width + 2
    right = max(right, min(left + least, grid.columns))
    left = max(min(left, right - least), 0)
    top = max((area.top - margin) * reduction // grid.height, 0)
    return left, top, right, min(-(-(area.bottom + margin) * reduction // grid.height), grid.rows)


def _decode_window(
    part: bytes, jpeg: Jpeg, grid: McuGrid, mcus: Mcus, reduction: int, buffer: Pixels
) -> Source | None:
    left, top = mcus[0] * grid.width, mcus[1] * grid.height
    right, bottom = min(mcus[2] * grid.width, jpeg.width), min(mcus[3] * grid.height, jpeg.height)
    height, width = -((top - bottom) // reduction), -((left - right) // reduction)
    try:
        pixels = simplejpeg.decode_jpeg(part, "RGB", min_height=height, min_width=width, buffer=buffer)
    except ValueError:
        return None  # the ordinary path explains it, or copes
    return Source(pixels, reduction, (top // reduction, left // reduction))
