"""The mask kernels in NumPy. masks.c says how they work."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.vision.render.kernels.types import Floats, Matrix, Pixels

_FINE = 5


def move_labels(source: Pixels, to_source: Matrix, limits: Floats, out: Pixels, /) -> None:
    (a, b, c, d, e, f), x = to_source, np.arange(out.shape[1]) + 0.5
    for y, inside in enumerate(_inside(limits, out)):
        columns = np.clip(a * x + (b * (y + 0.5) + c), 0, source.shape[1] - 1).astype(int)
        rows = np.clip(d * x + (e * (y + 0.5) + f), 0, source.shape[0] - 1).astype(int)
        out[y, inside] = source[rows[inside], columns[inside]]


def draw_polygon(points: Floats, limits: Floats, mask: Pixels, /) -> None:
    (height, width, _), corners = mask.shape, (_FINE * points.reshape(-1, 2) + 0.5).astype(int)
    outline = np.concatenate(list(map(_edge, corners, np.roll(corners, -1, 0))))
    x, y = np.minimum(outline[:-1], outline[1:])[outline[:-1, 0] != outline[1:, 0]].T
    columns, rest = np.divmod(x - _FINE // 2, _FINE)
    rows, marks = (
        np.ceil((y + 0.5) / _FINE - 0.5).clip(0, height).astype(int),
        np.zeros((height + 1, width), np.uint8),
    )
    crosses = (rest == 0) & (columns >= 0) & (columns < width)
    np.bitwise_xor.at(marks, (rows[crosses], columns[crosses]), 1)
    mask[..., 0] |= np.bitwise_xor.accumulate(marks[:-1]) & _inside(limits, mask)


def _edge(a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    along = int(abs(b[0] - a[0]) < abs(b[1] - a[1]))
    if a[along] > b[along]:
        return _edge(b, a)[::-1]
    steps = np.arange(b[along] - a[along] + 1)
    other = (a[1 - along] + (b - a)[1 - along] / max(steps[-1], 1) * steps + 0.5).astype(int)
    return np.stack([other, a[1] + steps] if along else [a[0] + steps, other], 1)


def _inside(limits: Floats, like: Pixels) -> NDArray[np.bool_]:
    inside = np.ones(like.shape[:2], bool)
    y, x = np.arange(like.shape[0])[:, None] + 0.5, np.arange(like.shape[1]) + 0.5
    for a, b, c in limits:
        inside &= a * x >= -(b * y + c)
    return inside
