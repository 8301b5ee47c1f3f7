"""Runs known transforms both ways, from the same random state, and compares the results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core import generators
from headrace.core.tensors import as_numpy
from headrace.vision.transforms.runs import Run

# How often each worker runs a run both ways.
_SAMPLES = 8
# In levels of 255. Ops such as solarize turn a rounding into a jump, so with those only the mean counts.
_LARGEST, _LARGEST_MEAN = 2.01, 2.0


class Proof:
    """For one sequence of transforms."""

    def __init__(self) -> None:
        self.largest = 0.0
        # Why they are not the same, if they are not.
        self.fault = ""
        self._means: list[float] = []

    @property
    def is_complete(self) -> bool:
        return len(self._means) >= _SAMPLES

    def add(self, run: Run, fused: Callable[[], Any], image: Any) -> Any:
        """The original's result. The generators end as it leaves them."""
        ours, fault = None, ""
        with generators.restored(()):
            try:
                ours = fused()
            except Exception as error:
                fault = f"failed when fused, with {error!r}"
            drawn = generators.snapshot()
        theirs = run.original(image)
        if fault or drawn != generators.snapshot():
            self.fault = fault or "drew other random numbers when fused"
        elif _kind_of(ours) != _kind_of(theirs):
            self.fault = f"gave {_kind_of(ours)} when fused, and otherwise {_kind_of(theirs)}"
        else:
            self._compare(run, as_numpy(ours), as_numpy(theirs))
        return theirs

    def _compare(self, run: Run, ours: NDArray[Any], theirs: NDArray[Any]) -> None:
        differences = np.abs(ours.astype(np.float32) - theirs)
        if levels := run.form.levels:
            differences /= np.abs(levels.scale).reshape((3, 1, 1) if run.form.is_planar else 3)
        self.largest = max(self.largest, float(differences.max()))
        self._means.append(float(differences.mean()))
        is_close = self.largest <= _LARGEST or not run.is_geometric
        if not (is_close and sum(self._means) <= _LARGEST_MEAN * _SAMPLES):
            mean = np.mean(self._means)
            self.fault = (
                f"differed by up to {self.largest:.0f} levels when fused, and by {mean:.1f} on average"
            )


def _kind_of(value: Any) -> str:
    array = as_numpy(value)
    return f"{type(value).__name__} of {array.dtype} {array.shape}"
