"""The ways to write a box as four numbers, and which of them a set of boxes is likely in."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Angles = Literal["degrees", "radians", "ignore"] | None

FORMS = {
    "xyxy": "x1, y1, x2, y2",
    "xywh": "x, y, width, height",
    "cxcywh": "centre x, centre y, width, height",
}
# Verdicts, from best to worst.
FINE, CLIPPED, EMPTY, OUTSIDE, REVERSED, FRACTIONS = range(6)
# How far past an edge a box may reach, as a share of the side and in pixels, and still just be clipped.
_SLACK, _SLACK_PIXELS = 0.05, 2
# Stands in for the side of an image that could not be read.
_UNKNOWN_SIDE = 1e6
# The box around an outline counts as half turned, which changes nothing but lets its corners stick out.
OUTLINED = 180.0
ANGLE_ADVICE = (
    'If boxes are turned about their centres, pass angles="degrees" or "radians", and else "ignore".'
)


class Form(NamedTuple):
    name: str
    normalized: bool = False

    def __str__(self) -> str:
        return f"{FORMS[self.name]}, {'as shares of the image' if self.normalized else 'in pixels'}"


def in_degrees(angle: float, angles: Angles) -> float:
    return math.degrees(angle) if angles == "radians" else angle if angles == "degrees" else 0


def judge(
    numbers: Floats, degrees: Floats, sizes: NDArray[np.int64], form: Form
) -> tuple[Floats, NDArray[np.int8]]:
    """The clipped corners and a verdict for each box. `sizes` has its image's height and width.

    A turned box gives the upright one around it.
    """
    limits = np.where(sizes > 0, sizes, 1 if form.normalized else _UNKNOWN_SIDE)[:, ::-1]
    first, second = numbers[:, :2], numbers[:, 2:]
    if form.name == "cxcywh":
        first = first - second / 2
    low, high = first, second if form.name == "xyxy" else first + second
    if form.normalized:
        low, high = low * limits, high * limits
    is_turned = (degrees != 0) & (high > low).all(axis=1)
    if is_turned.any():
        radians, sides = np.radians(degrees * is_turned)[:, None], high - low
        cos, sin = (np.abs(ratio(radians)).round(12) for ratio in (np.cos, np.sin))
        growth = np.where(is_turned[:, None], (sides * cos + sides[:, ::-1] * sin - sides) / 2, 0)
        low, high = low - growth, high + growth
    overshoot = np.maximum(-low, high - limits)
    slack = _SLACK * limits + _SLACK_PIXELS * (limits > 1)
    corners = np.concatenate([np.clip(low, 0, limits), np.clip(high, 0, limits)], axis=1)
    narrowed = corners.astype(np.float32)
    verdicts = np.zeros(len(numbers), np.int8)
    verdicts[(overshoot > 0).any(axis=1)] = CLIPPED
    verdicts[(narrowed[:, 2:] <= narrowed[:, :2]).any(axis=1)] = EMPTY
    # Tools keep an upright box inside the image, but let the corners of a turned one out.
    may_stick_out = is_turned & ((low + high >= 0) & (low + high <= 2 * limits)).all(axis=1)
    verdicts[~(overshoot <= slack).all(axis=1) & ~may_stick_out] = OUTSIDE
    verdicts[(high < low).any(axis=1)] = REVERSED
    if not form.normalized:
        is_tiny = (np.abs(numbers) <= 1 + _SLACK).all(axis=1) & (numbers % 1 > 0).any(axis=1)
        verdicts[is_tiny & (limits > 8).all(axis=1)] = FRACTIONS
    return corners, verdicts


def likely_form(numbers: Floats, degrees: Floats, sizes: NDArray[np.int64], assumed: Form) -> Form | None:
    """Another form, if it makes clearly more sense of these boxes."""
    step = len(numbers) // 20_000 + 1
    forms = [assumed, *(Form(name, normalized) for normalized in (False, True) for name in FORMS)]
    bad = [
        np.count_nonzero(judge(numbers[::step], degrees[::step], sizes[::step], form)[1] > EMPTY)
        for form in forms
    ]
    best = int(np.argmin(bad))
    return forms[best] if 2 * bad[best] < bad[0] else None
