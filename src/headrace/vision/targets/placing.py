"""Where one image has gone in the result, and how much of it still shows."""

from __future__ import annotations

import numpy as np

from headrace.vision.render import matrices
from headrace.vision.render.kernels.types import Floats, Matrix


class Placing:
    def __init__(self) -> None:
        # The height and width of the image that its annotations were drawn on.
        self.size = 0, 0
        self.forward = matrices.IDENTITY
        self._frames: list[tuple[Matrix, int, int]] = []

    def move(self, matrix: Matrix) -> None:
        self.forward = matrices.then(self.forward, matrix)

    def clip(self, height: int, width: int) -> None:
        """What lies outside an image of this size now is gone, whatever comes later."""
        self._frames.append((self.forward, height, width))

    def limits(self) -> Floats:
        """Rows (a, b, c). A point of the result shows this image if a x + b y + c >= 0 for each."""
        back, rows = matrices.inverse(self.forward), []
        for forward, height, width in dict.fromkeys(self._frames):
            a, b, c, d, e, f = matrices.then(back, forward)
            rows += [(a, b, c), (-a, -b, width - c), (d, e, f), (-d, -e, height - f)]
        return np.array(rows, np.float64)
