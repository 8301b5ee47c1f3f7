"""What cannot be composed into a view, since it needs real pixels."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from headrace.vision.render import kernels
from headrace.vision.render.kernels.types import Matrix, Pixels


@dataclass(frozen=True)
class Rotation:
    degrees: float  # counter-clockwise

    def to_source(self, height: int, width: int) -> Matrix:
        """Where each point of the result comes from."""
        cos, sin = math.cos(math.radians(self.degrees)), math.sin(math.radians(self.degrees))
        x, y = width / 2, height / 2
        return cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y

    def apply(self, image: Pixels) -> Pixels:
        rotated = np.empty_like(image)
        kernels.warp(image, self.to_source(*image.shape[:2]), rotated)
        return rotated


@dataclass(frozen=True)
class Adjustment:
    kind: int
    amount: float

    def apply(self, image: Pixels) -> Pixels:
        kernels.adjust(image, self.kind, self.amount)
        return image
