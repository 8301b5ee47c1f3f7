"""Tells from an image before and after a user's function whether that moved its pixels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from headrace.core.context import Context
from headrace.vision.render.kernels.types import Pixels

Floats = NDArray[np.float64]

_SIDE = 32
_DEGREES, _ZOOMS = (0, -8, 8, -16, 16, -24, 24, -32, 32, -45, 45), (0.8, 1.15, 1.3, 1.5)
# Shares of the result's detail that stay unexplained: at most by a movement, and at least without one.
_MOVED, _STILL = 0.15, 0.5
_LEAST_DETAIL = 1.0
# The edges of a moved image are filled with something new.
_MIDDLE = np.pad(np.ones((_SIDE - 14, _SIDE - 14)), 7)


def watching_for_movement(image: Pixels, has_any: bool) -> Callable[[Pixels, str, Context], None]:
    """The check for a function's result. Unless the image `has_any` annotation, only its size counts."""
    size, before = image.shape[:2], thumbnail(image) if has_any else None

    def check(result: Pixels, name: str, context: Context) -> None:
        if result.shape[:2] != size:
            raise ValueError(f"{name} changed the image's size, and boxes cannot follow a function")
        if before and has_moved(before, thumbnail(result), size[1] / size[0]):
            raise context.fatal(
                ValueError(
                    f"{name} moved the image's pixels, and boxes cannot follow a function, nor can masks "
                    "or key points. Use Flip, Rotate or a crop, or move both in a map after Load."
                )
            )

    return check


def thumbnail(image: Pixels) -> Image.Image:
    if image.dtype != np.uint8 or image.shape[2] != 3:
        bands = np.nan_to_num(image[..., np.arange(3) % image.shape[2]].astype(np.float32))
        image = ((bands - bands.min()) * (255 / (np.ptp(bands) or 1))).astype(np.uint8)
    return Image.fromarray(image).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, reducing_gap=3)


def has_moved(before: Image.Image, after: Image.Image, aspect: float) -> bool:
    """Whether a flip, shift, turn or zoom explains the result, and no change of colours in place does.

    Blurring, noise and erasing match no movement, and so pass. `aspect` is the width over the height.
    """
    result = _detail(np.asarray(after.convert("F"), np.float64))
    if result.std() < _LEAST_DETAIL or _left_by_colours(before, result.ravel()) < _STILL:
        return False
    moved = _detail(np.array([np.asarray(view) for view in _movements(before.convert("F"), aspect)], float))
    # A part of a plain picture may resemble another by chance, as an erased patch does a dark square.
    is_busy = np.median(np.abs(result[_MIDDLE > 0])) > _LEAST_DETAIL and np.median(np.abs(moved)) > 0.1
    part = _MIDDLE if is_busy else np.ones_like(_MIDDLE)
    products, energies = _at_every_shift(moved, result * part), _at_every_shift(moved**2, part)
    likeness = products / np.sqrt(np.maximum(energies, 1) * (result**2 * part).sum())
    return bool(likeness.max() > math.sqrt(1 - _MOVED))


def _at_every_shift(images: Floats, weights: Floats) -> Floats:
    return np.fft.irfft2(np.fft.rfft2(images) * np.fft.rfft2(weights).conj())


def _left_by_colours(before: Image.Image, result: Floats) -> float:
    """The share of `result` that no polynomial of the channels gives, as one does gamma or inverting."""
    channels = np.moveaxis(np.asarray(before), -1, 0) / 255
    picks = (pick for n in (1, 2, 3) for pick in itertools.combinations_with_replacement(channels, n))
    terms = _detail(np.array([math.prod(pick) for pick in picks])).reshape(-1, _SIDE**2)
    weights = np.linalg.solve(terms @ terms.T + 1e-6 * np.eye(len(terms)), terms @ result)
    return float((result - weights @ terms).var() / result.var())


def _movements(image: Image.Image, aspect: float) -> Iterator[Image.Image]:
    yield from map(image.transpose, Image.Transpose)
    for degrees, zoom in (*((degrees, 1.0) for degrees in _DEGREES), *((0, zoom) for zoom in _ZOOMS)):
        cos, sin, centre = math.cos(math.radians(degrees)), math.sin(math.radians(degrees)), _SIDE / 2
        a, b, d = cos / zoom, sin / aspect, -sin * aspect
        matrix = a, b, centre * (1 - a - b), d, a, centre * (1 - d - a)
        yield image.transform(image.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)


def _detail(images: Floats) -> Floats:
    """Less the neighbours' mean, since smooth shading looks alike wherever it is. The rim is 0."""
    detail = np.zeros_like(images)
    around = images[..., :-4, 2:-2] + images[..., 4:, 2:-2] + images[..., 2:-2, :-4] + images[..., 2:-2, 4:]
    detail[..., 2:-2, 2:-2] = images[..., 2:-2, 2:-2] - around / 4
    return detail
