"""The ops that come last: those on floats, and `Views`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from headrace.core.keys import Draws
from headrace.vision.ops import arguments
from headrace.vision.ops.arguments import Range
from headrace.vision.ops.basic import Op
from headrace.vision.render.kernels.types import Levels
from headrace.vision.render.recipe import Recipe


class _Final(Op):
    is_final = True

    def plan(self, recipe: Recipe, draws: Draws) -> None:
        """Load applies it as it writes the result."""


class Normalize(_Final):
    """To float32 CHW: (pixel / full_scale - mean) / std. `mean` and `std` are in RGB order, even with `bgr`.

    `full_scale` is by default 255, or for other pixels their type's largest value, or 1 for floats.
    With `on_device`, a loader keeps the images uint8 until they are on its device, and finishes them there.
    """

    def __init__(
        self,
        mean: Range = (0.485, 0.456, 0.406),
        std: Range = (0.229, 0.224, 0.225),
        bgr: bool = False,
        full_scale: float | None = None,
        on_device: bool = False,
    ) -> None:
        self._means, self._stds = arguments.bands("mean", mean), arguments.bands("std", std)
        if min(self._stds) <= 0:
            raise ValueError(f"std must be positive, not {std!r}")
        if max(self._means) > 1 and full_scale is None:
            raise ValueError(
                f"mean and std are on a scale of 0 to 1: divide {mean!r} and {std!r} by 255, "
                "or pass full_scale=1"
            )
        self._full = None if full_scale is None else arguments.number("full_scale", full_scale, 1e-30, 1e30)
        self._bgr, self.on_device = bool(bgr), bool(on_device)

    def levels_for(self, pixel: np.dtype[Any]) -> Levels:
        (count,), dtype = pixel.shape, pixel.base
        means, stds = (values * count if len(values) == 1 else values for values in (self._means, self._stds))
        if len(means) != count or len(stds) != count:
            raise TypeError(f"mean and std must be one number, or one for each of the image's {count} bands")
        full = self._full or (np.iinfo(dtype).max if dtype.kind in "iu" else 1)
        bias = tuple(-mean / std for mean, std in zip(means, stds, strict=True))
        return Levels(tuple(1 / (full * std) for std in stds), bias, self._bgr)


class Erase(_Final):
    """After `Normalize`, with probability `p`: a rectangle becomes standard normal noise, or `value`."""

    is_random = True

    def __init__(
        self,
        p: float = 0.25,
        scale: Sequence[float] = (0.02, 1 / 3),
        ratio: Sequence[float] = (0.3, 1 / 0.3),
        value: float | str = "noise",
    ) -> None:
        self._p, self._scale = arguments.probability(p), arguments.interval("scale", scale, 0, 1)
        self._log_ratio = tuple(map(math.log, arguments.interval("ratio", ratio, 1e-6, 1e6)))
        if not (isinstance(value, Real) or value == "noise"):
            raise ValueError(f'value must be a number or "noise", not {value!r}')
        # None for noise.
        self.filling = None if isinstance(value, str) else float(value)

    def numbers(self, recipe: Recipe, draws: Draws) -> tuple[float, ...]:
        """For the kernel; none if nothing is erased."""
        height, width = recipe.view.size
        for _ in range(10 if draws.uniform() < self._p else 0):
            area, ratio = (
                height * width * draws.uniform(*self._scale),
                math.exp(draws.uniform(*self._log_ratio)),
            )
            rows, columns = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if 0 < rows < height and 0 < columns < width:
                top, left = draws.below(height - rows + 1), draws.below(width - columns + 1)
                recipe.note("{}x{} at x={}, y={}", columns, rows, left, top)
                filling = (0.0, True) if self.filling is None else (self.filling, False)
                return top, left, rows, columns, *filling, draws.below(1 << 52)
        return ()


class Views(_Final):
    """Several results from one decode, each made by its own list of ops. `image` is then a tuple."""

    def __init__(self, first: Sequence[Op], *others: Sequence[Op]) -> None:
        self.views = [first, *others]
        for view in self.views:
            if not isinstance(view, (list, tuple)) or not all(isinstance(op, Op) for op in view):
                raise TypeError(f"Views takes a list of built-in ops for each view, not {view!r}")
        self.inner = [op for view in self.views for op in view]
        self.is_random = any(op.is_random for op in self.inner)
