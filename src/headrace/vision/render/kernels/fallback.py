"""The kernels in Pillow and NumPy: for installs without a C compiler, and for other pixels than 8-bit RGB."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from headrace.core.keys import hash_each
from headrace.vision.render.kernels import fallback_colour, types
from headrace.vision.render.kernels.types import BICUBIC, FILTERS, NEAREST, Call, Region, Span

Array = NDArray[Any]
RGB = np.dtype((np.uint8, (3,)))


def run(
    calls: list[Call],
    arrays: list[Array],
    input: Array | None,
    origin: tuple[int, int],
    pixel: np.dtype[Any] = RGB,
    /,
) -> None:
    """`pixel` is a dtype whose shape is the number of bands."""

    def image_at(region: Region) -> Array:
        number, offset, height, width, stride = region
        return np.ndarray((height, width), pixel, arrays[number], offset, (stride, pixel.itemsize))

    for kind, source, target, numbers in calls:
        if kind == types.ERASE:
            _erase(arrays[target[0]], *numbers)
            continue
        pixels: Any = input if source is None else image_at(source) if isinstance(source, tuple) else source
        top, left = origin if source is None else (0, 0)
        if kind == types.RESAMPLE:
            y, x = (Span(*numbers[at : at + 5]) for at in (0, 5))  # type: ignore[arg-type]
            part = pixels[y.low - top : y.high - top, x.low - left : x.high - left]
            result, levels = _resampled(part, y, x, int(numbers[10]), target[2:4]), numbers[11:]
        elif kind == types.COPY:
            top, left, levels = int(numbers[0]) - top, int(numbers[1]) - left, numbers[2:]
            result = pixels[top : top + target[2], left : left + target[3]]
        else:
            _OTHERS[kind](pixels, image_at(target), *numbers)
            continue
        if levels:
            _normalise(result, levels, arrays[target[0]])
        else:
            image_at(target)[...] = result


def mix_pairs(batch: Array, rows: int, weight: float, /) -> None:
    for first, second in zip(batch[: rows // 2], batch[::-1], strict=False):
        step = (second.astype(np.float32) - first) * np.float32(weight)
        first[...], second[...] = _as(first + step, batch.dtype), _as(second - step, batch.dtype)


def _as(values: Array, dtype: np.dtype[Any]) -> Array:
    if dtype.kind == "f":
        return values.astype(dtype, copy=False)
    rounded: Array = np.clip(np.rint(values, dtype=np.float64), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return rounded.astype(dtype)


def _by_pillow(pixels: Array, change: Callable[[Image.Image, int], Image.Image]) -> Array:
    """`change` gets the whole of an RGB image with -1, or else each band with its number."""
    if pixels.dtype == np.uint8 and pixels.shape[2] == 3:
        return np.asarray(change(Image.fromarray(pixels), -1))
    bands = (Image.fromarray(band.astype(np.float32)) for band in np.moveaxis(pixels, 2, 0))
    return np.stack([_as(np.asarray(change(band, n)), pixels.dtype) for n, band in enumerate(bands)], 2)


def _resampled(part: Array, y: Span, x: Span, filter: int, size: Sequence[int]) -> Array:
    pixels: Array
    if filter == NEAREST:  # by index, which keeps every bit of any type
        rows, columns = (
            np.clip(span.start - span.low + (np.arange(count) + 0.5) * (span.extent / count), 0, length - 1)
            for span, count, length in zip((y, x), size, part.shape, strict=False)
        )
        pixels = part[rows.astype(int)[:, None], columns.astype(int)]
    else:
        # Pillow's box must lie within the image, and a window may reach a little past it.
        beyond = [
            (
                math.ceil(max(span.low - span.start - 1e-6, 0)),
                math.ceil(max(span.start + span.extent - span.high - 1e-6, 0)),
            )
            for span in (y, x)
        ]
        part = np.pad(part, [*beyond, (0, 0)], "edge") if np.any(beyond) else part
        left, top = max(x.start - x.low + beyond[1][0], 0), max(y.start - y.low + beyond[0][0], 0)
        box = left, top, min(left + x.extent, part.shape[1]), min(top + y.extent, part.shape[0])
        method = Image.Resampling[FILTERS[filter].upper()]
        pixels = _by_pillow(part, lambda image, _: image.resize((size[1], size[0]), method, box))
    return pixels[:: -1 if y.flipped else 1, :: -1 if x.flipped else 1]


def _normalise(pixels: Array, levels: Sequence[float], out: Array) -> None:
    count = pixels.shape[2]
    for band, plane in enumerate(out[::-1] if levels[-1] else out):
        np.multiply(pixels[..., band], np.float32(levels[band]), out=plane, casting="unsafe")
        plane += np.float32(levels[count + band])


def _colour(levels: Sequence[float], like: Array) -> Array:
    """Levels of 255, on that image's own scale. Other bands than three all get the first."""
    full = 1.0 if like.dtype.kind == "f" else np.iinfo(like.dtype).max
    colour = np.array(levels if like.shape[2] == 3 else [levels[0]] * like.shape[2]) * (full / 255)
    return _as(colour, like.dtype)


def _warp(source: Array, out: Array, *numbers: float) -> None:
    method = Image.Resampling[FILTERS[min(int(numbers[6]), BICUBIC)].upper()]
    fill, size = _colour(numbers[7:], source).tolist(), (out.shape[1], out.shape[0])
    out[...] = _by_pillow(
        source,
        lambda image, band: image.transform(
            size,
            Image.Transform.AFFINE,
            numbers[:6],
            method,
            fillcolor=tuple(fill) if band < 0 else fill[band],
        ),
    )


def _blur(source: Array, out: Array, sigma: float, radius: int) -> None:
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    for band in range(source.shape[2]):
        values = source[..., band].astype(np.float32)
        for _ in range(2):
            padded = np.pad(values, ((radius, radius), (0, 0)), "reflect")
            shares = (weights / weights.sum()).astype(np.float32)
            values = np.transpose(sum(share * padded[k : k + len(values)] for k, share in enumerate(shares)))
        out[..., band] = _as(values, out.dtype)


def _mix(source: Array, out: Array, weight: float) -> None:
    out[...] = _as(out * np.float32(1 - weight) + source * np.float32(weight), out.dtype)


@cache
def normal_quantiles() -> Array:
    return np.array([NormalDist().inv_cdf((n + 0.5) / 4096) for n in range(4096)], np.float32)


def _erase(planes: Array, *numbers: Any) -> None:
    top, left, height, width, value, is_noise, key = numbers
    part = planes[:, top : top + height, left : left + width]
    part[...] = value
    for line in range(len(planes) * height) if is_noise else ():
        words = hash_each(np.arange(-(-width // 4)), key + line).astype("<u8").view("<u2")
        part[line // height, line % height] = normal_quantiles()[words[:width] >> 4]


_OTHERS: dict[int, Callable[..., None]] = {
    types.TRANSPOSE: lambda source, out: np.copyto(out, source.swapaxes(0, 1)),
    types.WARP: _warp,
    types.SHARPEN: fallback_colour.sharpen,
    types.BLUR: _blur,
    types.MIX: _mix,
    types.FILL: lambda _, out, *levels: np.copyto(out, _colour(levels, out)),
    types.ADJUST: lambda _, image, *numbers: fallback_colour.adjust(image, *numbers),
    types.HSV: lambda _, image, *numbers: fallback_colour.scale_hsv(image, *numbers),
}
