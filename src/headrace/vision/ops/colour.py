"""Ops that change colours or sharpness, and move nothing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Real

from headrace.core.errors import whole_number
from headrace.core.keys import Draws
from headrace.vision.ops import arguments
from headrace.vision.ops.arguments import Range
from headrace.vision.ops.basic import Op
from headrace.vision.render.kernels import types
from headrace.vision.render.kernels.types import BRIGHTNESS, CONTRAST, HUE, LONGEST_BLUR, SATURATION
from headrace.vision.render.recipe import Recipe
from headrace.vision.render.steps import Step


class ColorJitter(Op):
    """Random brightness, contrast, saturation and hue, in random order, with torchvision's arguments."""

    needs_rgb = True

    def __init__(
        self, brightness: Range = 0, contrast: Range = 0, saturation: Range = 0, hue: Range = 0
    ) -> None:
        ranges = {
            BRIGHTNESS: arguments.around("brightness", brightness, 1, 0, 1000),
            CONTRAST: arguments.around("contrast", contrast, 1, 0, 1000),
            SATURATION: arguments.around("saturation", saturation, 1, 0, 1000),
            HUE: arguments.around("hue", hue, 0, -0.5, 0.5),
        }
        self._ranges = [
            (kind, limits) for kind, limits in ranges.items() if limits != ((0, 0) if kind == HUE else (1, 1))
        ]
        self.is_random = len(self._ranges) > 1 or any(low != high for _, (low, high) in self._ranges)

    def plan(self, recipe: Recipe, draws: Draws) -> None:
        remaining = list(self._ranges)
        while remaining:
            kind, limits = remaining.pop(draws.below(len(remaining)))
            recipe.adjust(kind, draws.uniform(*limits))

    @staticmethod
    def ssd() -> ColorJitter:
        """SSD's distortion: each change is made to half of the images, after they are resampled."""
        return _SsdJitter(0.125, 0.5, 0.5, 18 / 255)


class _SsdJitter(ColorJitter):
    def plan(self, recipe: Recipe, draws: Draws) -> None:
        remaining = [entry for entry in self._ranges if draws.uniform() < 0.5]
        while remaining:
            kind, limits = remaining.pop(draws.below(len(remaining)))
            recipe.adjust(kind, draws.uniform(*limits), is_late=True)


class Hsv(Op):
    """YOLO's jitter: hue moves by up to that share of a turn, and the others change by up to that share."""

    is_random = needs_rgb = True

    def __init__(self, hue: Range = 0.015, saturation: Range = 0.7, value: Range = 0.4) -> None:
        self._ranges = (
            arguments.around("hue", hue, 0, -1, 1),
            arguments.around("saturation", saturation, 1, 0, 1000),
            arguments.around("value", value, 1, 0, 1000),
        )

    def plan(self, recipe: Recipe, draws: Draws) -> None:
        drawn = tuple(draws.uniform(*limits) for limits in self._ranges)
        recipe.note("hue {:+.3f}, saturation {:.2f}, value {:.2f}", *drawn)
        recipe.add(Step(types.HSV, drawn))


class Grey(Op):
    """Three equal channels."""

    needs_rgb = True

    def plan(self, recipe: Recipe, draws: Draws) -> None:
        recipe.adjust(SATURATION, 0)


class Solarize(Op):
    """Invert the levels from `threshold` on."""

    needs_rgb = True

    def __init__(self, threshold: float = 128) -> None:
        self._threshold = arguments.number("threshold", threshold, 0, 256, "a level")

    def plan(self, recipe: Recipe, draws: Draws) -> None:
        recipe.adjust(types.SOLARIZE, self._threshold)


class Blur(Op):
    """A Gaussian with `sigma`, or one drawn from (least, most). It is `size` pixels wide, or 6 sigmas."""

    def __init__(self, sigma: float | Sequence[float] = (0.1, 2.0), size: int | None = None) -> None:
        ends = (sigma, sigma) if isinstance(sigma, Real) else sigma
        self._sigma = arguments.interval("sigma", ends, 1e-3, LONGEST_BLUR / 3)
        if size is not None and (whole_number("size", size, 1) % 2 == 0 or size > 2 * LONGEST_BLUR + 1):
            raise ValueError(f"size must be odd, and {2 * LONGEST_BLUR + 1} at most, not {size}")
        self._size = size
        self.is_random = self._sigma[0] != self._sigma[1]

    def plan(self, recipe: Recipe, draws: Draws) -> None:
        recipe.note("sigma {:.2f}", sigma := draws.uniform(*self._sigma))
        recipe.add(Step(types.BLUR, (sigma, self._size // 2 if self._size else math.ceil(3 * sigma))))
