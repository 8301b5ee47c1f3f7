"""A bank of mel filters, as a few small matrices."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.audio.channels import Samples


class Filters:
    """The whole matrix is mostly zeros, and a product with it would start BLAS's threads.

    No part has more values than there are frequencies, which keeps its product with a block of frames
    under the size at which they start.
    """

    def __init__(self, weights: NDArray[Any]) -> None:
        """Of (bins, frequencies), with no row empty."""
        covered = [np.flatnonzero(row) for row in weights]
        self._parts: list[tuple[slice, slice, Samples]] = []
        first = 0
        for stop in range(1, len(weights) + 1):
            low = covered[first][0]
            if stop == len(weights) or (stop + 1 - first) * (covered[stop][-1] + 1 - low) > weights.shape[1]:
                bins, band = slice(first, stop), slice(low, covered[stop - 1][-1] + 1)
                self._parts.append((bins, band, weights[bins, band].astype(np.float32)))
                first = stop

    def apply(self, magnitudes: Samples, out: Samples) -> None:
        """Writes the (bins, frames) of power in magnitudes of (frames, frequencies)."""
        power = np.square(magnitudes, dtype=np.float32).T
        for bins, band, weights in self._parts:
            np.matmul(weights, power[band], out=out[bins])
