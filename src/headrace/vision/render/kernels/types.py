"""The arguments that the native kernels and their fallbacks share. The numbers match kernels.h."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
Matrix = tuple[float, float, float, float, float, float]

FILTERS = ("nearest", "bilinear", "bicubic", "lanczos")
NEAREST, BILINEAR = 0, 1
# How many pixels either side of its centre each filter reads, before downscaling widens it.
SUPPORT = (0.5, 1.0, 2.0, 3.0)

BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)


class Span(NamedTuple):
    """The output covers [start, start + extent) of one axis, and reads nothing outside [low, high)."""

    start: float
    extent: float
    low: int
    high: int
    flipped: bool
    # Where the given pixels start, if they are only a part of the image that the rest refers to.
    origin: int = 0


class Area(NamedTuple):
    top: int
    bottom: int
    left: int
    right: int


class Levels(NamedTuple):
    """Channel c of RGB becomes a float plane of value * scale[c] + bias[c]."""

    scale: tuple[float, ...]
    bias: tuple[float, ...]
    bgr: bool
