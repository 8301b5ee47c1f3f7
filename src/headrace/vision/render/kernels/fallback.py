"""The kernels in Pillow and NumPy, for installs that had no C compiler."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from headrace.vision.render.kernels.types import (
    CONTRAST,
    FILTERS,
    HUE,
    SATURATION,
    Levels,
    Matrix,
    Pixels,
    Span,
)

_GREY = np.array([0.299, 0.587, 0.114], np.float32)
# Colour is adjusted in strips, so that its float temporaries stay small.
_STRIP_PIXELS = 1 << 14


def resample(
    source: Pixels, y: Span, x: Span, filter: int, out: NDArray[Any], levels: Levels | None, /
) -> None:
    height, width = out.shape[1:] if levels else out.shape[:2]
    readable = Image.fromarray(
        source[y.low - y.origin : y.high - y.origin, x.low - x.origin : x.high - x.origin]
    )
    left, top = max(x.start - x.low, 0), max(y.start - y.low, 0)
    box = left, top, min(left + x.extent, readable.width), min(top + y.extent, readable.height)
    pixels = np.asarray(readable.resize((width, height), Image.Resampling[FILTERS[filter].upper()], box))
    pixels = pixels[:: -1 if y.flipped else 1, :: -1 if x.flipped else 1]
    if levels is None:
        out[...] = pixels
        return
    for channel, plane in enumerate(out[::-1] if levels.bgr else out):
        np.multiply(pixels[..., channel], np.float32(levels.scale[channel]), out=plane)
        plane += np.float32(levels.bias[channel])


def warp(source: Pixels, matrix: Matrix, out: Pixels, /) -> None:
    size = out.shape[1], out.shape[0]
    image = Image.fromarray(source).transform(size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)
    out[...] = np.asarray(image)


def adjust(image: Pixels, kind: int, amount: float, /) -> None:
    pixels = image.reshape(-1, 3)
    mean = float(pixels.mean(axis=0) @ _GREY) if kind == CONTRAST else 0.0
    for start in range(0, len(pixels), _STRIP_PIXELS):
        strip = pixels[start : start + _STRIP_PIXELS]
        values = strip.astype(np.float32)
        if kind == HUE:
            values = _shift_hue(values, amount)
        else:
            base = (values * _GREY).sum(axis=1, keepdims=True) if kind == SATURATION else mean
            values = amount * values + (1 - amount) * base
        strip[...] = np.clip(values, 0, 255) + 0.5


def _shift_hue(values: NDArray[np.float32], turns: float) -> NDArray[Any]:
    r, g, b = values.T
    top = values.max(axis=1)
    chroma = top - values.min(axis=1)
    rise = np.where(top == r, g - b, np.where(top == g, b - r + 2 * chroma, r - g + 4 * chroma))
    sector = ((rise / np.maximum(chroma, 1) + 6 * turns)[:, None] + (5, 3, 1)) % 6
    shifted: NDArray[Any] = top[:, None] - chroma[:, None] * np.clip(np.minimum(sector, 4 - sector), 0, 1)
    return shifted
