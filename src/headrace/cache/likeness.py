"""Whether two samples are the same, but for the last bits of floats, which vary among runs and machines."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.cache.fingerprint import fingerprint
from headrace.core.tensors import to_array

# By the bytes of a float, as a share of its value or of the array's typical one.
_TOLERANCES = {2: 4e-3, 4: 1e-4}
_DOUBLE_TOLERANCE = 1e-13


def are_alike(a: Any, b: Any) -> bool:
    if isinstance(a, dict) and isinstance(b, dict):
        # The order of keys may be a set's, which differs from run to run.
        return a.keys() == b.keys() and all(are_alike(a[key], b[key]) for key in a)
    if type(a) in (list, tuple) and type(a) is type(b):
        return len(a) == len(b) and all(map(are_alike, a, b))
    if type(a) in (str, int, bool, bytes, type(None)):
        return type(a) is type(b) and bool(a == b)
    first, second = _as_array(a), _as_array(b)
    if first is None or second is None:
        return fingerprint(a, lenient=True) == fingerprint(b, lenient=True)
    if first.shape != second.shape or first.dtype != second.dtype:
        return False
    return first.tobytes() == second.tobytes() or (first.dtype.kind in "fc" and _are_close(first, second))


def _as_array(value: Any) -> NDArray[Any] | None:
    array = np.asarray(value) if isinstance(value, (float, np.ndarray, np.generic)) else to_array(value)
    return None if array is None or array.dtype.hasobject else array


def _are_close(a: NDArray[Any], b: NDArray[Any]) -> bool:
    size = a.real.itemsize
    with np.errstate(all="ignore"):
        if size == 8 and all(_were_singles(array) for array in (a, b)):
            size = 4
        tolerance = _TOLERANCES.get(size, _DOUBLE_TOLERANCE)
        sizes = np.abs(a[np.isfinite(a) & (a != 0)])
        typical = float(np.median(sizes)) if sizes.size else 0.0
        return bool(np.allclose(a, b, tolerance, tolerance * typical, equal_nan=True))


def _were_singles(array: NDArray[Any]) -> bool:
    """As those from a tensor's `item` or `tolist` are. Whole numbers look so, but are exact."""
    return bool(
        array.dtype.kind == "f"
        and np.array_equal(array, array.astype(np.float32), equal_nan=True)
        and not np.array_equal(array, np.rint(array), equal_nan=True)
    )
