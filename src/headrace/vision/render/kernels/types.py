"""The arguments that the native kernels and their fallbacks share. The numbers match kernels.h."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
Floats = NDArray[np.float64]
# (x, y) becomes (m[0] x + m[1] y + m[2], m[3] x + m[4] y + m[5]).
Matrix = tuple[float, float, float, float, float, float]

FILTERS = ("nearest", "bilinear", "bicubic", "lanczos")
NEAREST, BILINEAR, BICUBIC = 0, 1, 2
# How many pixels either side of its centre each filter reads, before downscaling widens it.
SUPPORT = (0.5, 1.0, 2.0, 3.0)
LONGEST_BLUR = 64

ADJUSTMENTS = (
    *("brightness", "contrast", "saturation", "hue", "invert"),
    *("solarize", "solarize add", "posterize", "autocontrast", "equalize"),
    *("Pillow's brightness", "Pillow's contrast", "Pillow's saturation"),
)
BRIGHTNESS, CONTRAST, SATURATION, HUE, INVERT, SOLARIZE, SOLARIZE_ADD, POSTERIZE, AUTOCONTRAST, EQUALIZE = (
    range(10)
)
# These round down, as Pillow does.
PILLOWS_BRIGHTNESS, PILLOWS_CONTRAST, PILLOWS_SATURATION = range(10, 13)

# The kernels, each with its numbers. The first two write float planes if `Levels.numbers` follow.
RESAMPLE = 0  # a Span for each axis, and the filter
COPY = 1  # the top and left of the part to take
TRANSPOSE = 2
WARP = 3  # the matrix that leads back to the source, the filter, and the colour outside
SHARPEN = 4  # the factor
BLUR = 5  # sigma, and the radius
MIX = 6  # the source's weight
# These read no source.
FILL = 7  # the colour
ADJUST = 8  # the kind, and the amount
HSV = 9  # turns of hue, and factors of saturation and value
ERASE = 10  # top, left, height, width, a value, whether to use noise instead, and its key; on float planes

# The number of an array, an offset in it, a height, a width, and a stride in bytes.
Region = tuple[int, int, int, int, int]
# A kernel, its source or None for the input, its target, and its numbers.
Call = tuple[int, Region | Pixels | None, Region, tuple[float, ...]]


class Span(NamedTuple):
    """The output covers [start, start + extent) of one axis, and reads nothing outside [low, high)."""

    start: float
    extent: float
    low: int
    high: int
    flipped: bool


class Source(NamedTuple):
    """An image made `reduction` times smaller, or the part of that which starts at `origin`."""

    pixels: Pixels
    reduction: int = 1
    origin: tuple[int, int] = (0, 0)


class Area(NamedTuple):
    top: int
    bottom: int
    left: int
    right: int


class Levels(NamedTuple):
    """Channel c becomes a float plane of value * scale[c] + bias[c]. `bgr` reverses the planes."""

    scale: tuple[float, ...]
    bias: tuple[float, ...]
    bgr: bool

    @property
    def numbers(self) -> tuple[float, ...]:
        return (*self.scale, *self.bias, self.bgr)
