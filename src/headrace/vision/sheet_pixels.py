"""An image of any layout, depth and number of bands as 8-bit RGB, for `show`."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.vision.render.kernels.types import Levels, Pixels


def bands_last(image: NDArray[Any], levels: Levels | None) -> NDArray[Any]:
    if image.ndim not in (2, 3) or not image.size:
        raise ValueError(f"an image of shape {image.shape} cannot be shown: it needs a height and a width")
    if image.ndim == 2:
        return image[..., None]
    first, _, last = image.shape
    is_planar = first in (1, 3) or first < last
    if last in (1, 3):
        is_planar = first in (1, 3) and levels is not None
    return image.transpose(1, 2, 0) if is_planar else image


def visible(image: NDArray[Any], levels: Levels | None) -> Pixels:
    """The first three bands, which are its last axis. One band is grey, and two are red and green."""
    bands = image.shape[2]
    if image.dtype != np.uint8:
        undone = _undone(image, levels) if levels and image.dtype.kind == "f" else None
        image = _stretched(image[..., :3]) if undone is None else undone
    shown = np.zeros((*image.shape[:2], 3), np.uint8)
    shown[..., : 2 if bands == 2 else 3] = np.rint(image[..., :3]).clip(0, 255)
    return shown


def _undone(image: NDArray[Any], levels: Levels) -> NDArray[Any] | None:
    """The values before `Normalize`, if they were of 8 bits. Erased patches may lie outside those."""
    if len(levels.scale) not in (1, image.shape[2]):
        return None
    undone = (image[..., :: -1 if levels.bgr else 1] - np.array(levels.bias)) / levels.scale
    is_8_bits = -1 <= np.median(undone) <= 256 and not 0.01 < undone.max() < 1.5
    return undone if is_8_bits else None


def _stretched(image: NDArray[Any]) -> NDArray[Any]:
    """To full contrast. What is no number is black."""
    values = image.astype(np.float64)
    known = np.isfinite(values)
    low, high = (values[known].min(), values[known].max()) if known.any() else (0, 0)
    return np.where(known, (values - low) * (255 / (high - low or 1)), 0)
