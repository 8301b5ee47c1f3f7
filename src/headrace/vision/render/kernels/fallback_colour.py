"""The colour kernels in Pillow and NumPy. They take 8-bit RGB."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageEnhance, ImageOps

from headrace.vision.render.kernels import types
from headrace.vision.render.kernels.types import Pixels

Values = NDArray[Any]

_GREY = np.array([0.299, 0.587, 0.114], np.float32)
# Colour is adjusted in strips, so that its float temporaries stay small.
_STRIP_PIXELS = 1 << 14
_LEVELS: dict[int, Callable[[Values, float], Values]] = {
    types.INVERT: lambda values, _: 255 - values,
    types.SOLARIZE: lambda values, threshold: np.where(values < threshold, values, 255 - values),
    types.SOLARIZE_ADD: lambda values, more: np.where(values < 128, values + more, values),
    types.POSTERIZE: lambda values, bits: values - values % 2 ** (8 - min(max(bits, 0), 8)),
    types.BRIGHTNESS: lambda values, amount: amount * values,
    types.SATURATION: lambda v, amount: amount * v + (1 - amount) * (v * _GREY).sum(axis=1, keepdims=True),
    types.HUE: lambda values, turns: _in_hsv(values, turns, 1, 1),
}
_ENHANCERS = {
    types.PILLOWS_BRIGHTNESS: ImageEnhance.Brightness,
    types.PILLOWS_CONTRAST: ImageEnhance.Contrast,
    types.PILLOWS_SATURATION: ImageEnhance.Color,
}


def adjust(image: Pixels, kind: int, amount: float) -> None:
    if kind in _LEVELS:
        _in_strips(image, lambda values: _LEVELS[kind](values, amount))
    elif kind == types.CONTRAST:
        mean = float(image.reshape(-1, 3).mean(axis=0) @ _GREY)
        _in_strips(image, lambda values: amount * values + (1 - amount) * mean)
    elif kind in _ENHANCERS:
        image[...] = np.asarray(_ENHANCERS[kind](Image.fromarray(image)).enhance(amount))
    else:
        change = ImageOps.equalize if kind == types.EQUALIZE else ImageOps.autocontrast
        image[...] = np.asarray(change(Image.fromarray(image)))


def scale_hsv(image: Pixels, turns: float, saturation: float, value: float) -> None:
    _in_strips(image, lambda values: _in_hsv(values, turns, saturation, value))


def sharpen(source: Pixels, out: Pixels, amount: float) -> None:
    out[...] = np.asarray(ImageEnhance.Sharpness(Image.fromarray(source)).enhance(amount))


def _in_strips(image: Pixels, change: Callable[[Values], Values]) -> None:
    pixels = image.reshape(-1, 3)
    for start in range(0, len(pixels), _STRIP_PIXELS):
        strip = pixels[start : start + _STRIP_PIXELS]
        strip[...] = np.clip(change(strip.astype(np.float32)), 0, 255) + 0.5


def _in_hsv(values: Values, turns: float, saturation: float, value: float) -> Values:
    r, g, b = values.T
    top = values.max(axis=1)
    chroma = top - values.min(axis=1)
    rise = np.where(top == r, g - b, np.where(top == g, b - r + 2 * chroma, r - g + 4 * chroma))
    sector = ((rise / np.maximum(chroma, 1) + 6 * turns)[:, None] + (5, 3, 1)) % 6
    share, top = np.minimum(chroma * saturation / np.maximum(top, 1), 1), np.minimum(top * value, 255)
    shifted: Values = top[:, None] * (1 - share[:, None] * np.clip(np.minimum(sector, 4 - sector), 0, 1))
    return shifted
