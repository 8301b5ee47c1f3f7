"""Checks on the ops' arguments."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

from PIL import ImageColor

from headrace.core.errors import one_of, whole_number
from headrace.vision.render.kernels.types import FILTERS

Size = int | Sequence[int]
Range = float | Sequence[float]


def _numbers(value: Any, count: int) -> tuple[Any, ...] | None:
    """`value` as that many finite numbers, if that is what it is."""
    items = tuple(value) if hasattr(value, "__iter__") else ()
    finite = all(isinstance(item, Real) and math.isfinite(item) for item in items)
    return items if len(items) == count and finite else None


def size(value: Any) -> tuple[int, int]:
    sides = _numbers((value, value) if isinstance(value, Real) else value, 2)
    if sides is None:
        raise TypeError(f"size must be a number of pixels or (height, width), not {value!r}")
    return whole_number("size", sides[0], 1), whole_number("size", sides[1], 1)


def filter_number(name: str) -> int:
    one_of("filter", name, FILTERS)
    return FILTERS.index(name)


def interval(name: str, value: Any, low: float, high: float) -> tuple[float, float]:
    ends = _numbers(value, 2)
    if ends is None or not low <= ends[0] <= ends[1] <= high:
        raise ValueError(f"{name} must be (least, most) within [{low:g}, {high:g}], not {value!r}")
    return float(ends[0]), float(ends[1])


def around(name: str, value: Any, centre: float, low: float, high: float) -> tuple[float, float]:
    if not isinstance(value, Real):
        return interval(name, value, low, high)
    if not 0 <= float(value) <= high - centre:
        raise ValueError(f"{name} must be from 0 to {high - centre:g}, or (least, most), not {value!r}")
    return max(centre - float(value), low), centre + float(value)


def channels(name: str, value: Any) -> tuple[float, ...]:
    channels = _numbers((value,) * 3 if isinstance(value, Real) else value, 3)
    if channels is None:
        raise TypeError(f"{name} must be one number or three, not {value!r}")
    return tuple(map(float, channels))


def bands(name: str, value: Any) -> tuple[float, ...]:
    values = (value,) if isinstance(value, Real) else tuple(value) if hasattr(value, "__iter__") else ()
    if not _numbers(values, len(values)):
        raise TypeError(f"{name} must be one number, or one for each band, not {value!r}")
    return tuple(map(float, values))


def number(name: str, value: Any, low: float, high: float, kind: str = "a number") -> float:
    if isinstance(value, bool) or not _numbers([value], 1) or not low <= value <= high:
        raise ValueError(f"{name} must be {kind} from {low:g} to {high:g}, not {value!r}")
    return float(value)


def probability(p: Any) -> float:
    return number("p", p, 0, 1, "a probability")


def colour(value: Any, name: str = "fill") -> tuple[int, ...]:
    if isinstance(value, str):
        try:
            return ImageColor.getrgb(value)[:3]
        except ValueError:
            raise ValueError(
                f"{name} must be a level, three levels or a colour's name, not {value!r}"
            ) from None
    return tuple(round(number(name, level, 0, 255, "a level")) for level in channels(name, value))
