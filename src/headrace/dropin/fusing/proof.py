"""Runs known transforms both ways, from the same random state, and compares the results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from headrace.core import generators
from headrace.core.tensors import as_numpy
from headrace.vision.transforms.runs import Run

# In levels of 255. Ops such as solarize turn a rounding into a jump, so with those only the mean counts.
_LARGEST, _LARGEST_MEAN = 2.01, 2.0


class Proof(NamedTuple):
    original: Any
    difference: float = 0.0
    # Why they are not the same, if they are not.
    fault: str = ""


def prove(run: Run, fused: Callable[[], Any], image: Any) -> Proof:
    """The generators end as the original leaves them."""
    ours, failure = None, ""
    with generators.restored(()):
        try:
            ours = fused()
        except Exception as error:
            failure = f"failed when fused, with {error!r}"
        drawn = generators.snapshot()
    theirs = run.original(image)
    if failure or drawn != generators.snapshot():
        return Proof(theirs, fault=failure or "drew other random numbers when fused")
    if _kind_of(ours) != _kind_of(theirs):
        return Proof(theirs, fault=f"gave {_kind_of(ours)} when fused, and otherwise {_kind_of(theirs)}")
    differences = np.abs(as_numpy(ours).astype(np.float32) - as_numpy(theirs))
    if levels := run.form.levels:
        differences /= np.abs(levels.scale).reshape((3, 1, 1) if run.form.is_planar else 3)
    largest, mean = float(differences.max()), float(differences.mean())
    if largest <= _LARGEST or (mean <= _LARGEST_MEAN and not run.is_geometric):
        return Proof(theirs, largest)
    return Proof(
        theirs, fault=f"differed by up to {largest:.0f} levels when fused, and by {mean:.1f} on average"
    )


def _kind_of(value: Any) -> str:
    array = as_numpy(value)
    return f"{type(value).__name__} of {array.dtype} {array.shape}"
