"""Key points that follow an image's pixels."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.context import current
from headrace.core.tensors import as_numpy
from headrace.vision.render import matrices
from headrace.vision.targets.placing import Placing

# A point that was put on the image's edge must not be lost to rounding.
_SLACK = 1e-3


def moved(points: Any, rows: Any, placing: Placing, flip_order: Any) -> NDArray[np.float32]:
    """Those rows of them. One that has a visibility and has left the image becomes zeros, as in COCO."""
    found: NDArray[Any] = np.array(as_numpy(points), np.float64)
    if found.ndim not in (2, 3) or found.shape[-1] not in (2, 3):
        if not found.size:
            return np.zeros((0, 0, 3), np.float32)
        raise ValueError(f"'keypoints' must have shape (N, K, 3) or (K, 3), or end in 2, not {found.shape}")
    found, (a, b, c, d, e, f) = found[rows], placing.forward
    found[..., :2] = found[..., :2] @ np.array([[a, d], [b, e]]) + (c, f)
    if found.shape[-1] == 3:
        limits = placing.limits()
        is_inside = (found[..., :2] @ limits[:, :2].T + limits[:, 2] >= -_SLACK).all(axis=-1)
        found[~is_inside | (found[..., 2] == 0)] = 0
    if (
        matrices.determinant(placing.forward) < 0
        and found.size
        and (found.ndim == 3 or isinstance(rows, slice))
    ):
        found = found[..., checked_order(flip_order, found.shape[-2]), :]
    return np.asarray(found, np.float32)


def require_pixels(points: Any) -> None:
    if points is not None and (found := as_numpy(points)).ndim > 1 and found.size:
        places = found[..., :2]
        if places.max() <= 1 and (places % 1).any():
            raise ValueError(
                "the key points lie within the first pixel. They must be pixels, not shares of the image."
            )


def checked_order(order: Any, count: int) -> NDArray[Any]:
    if order is None and count > 1:
        problem = "a mirrored image's left and right key points must swap, but nothing says which they are"
    elif sorted(order := as_numpy([0] if order is None else order).tolist()) != list(range(count)):
        problem = f"flip_order must have each number from 0 to {count - 1} once, not {order}"
    else:
        return np.array(order)
    advice = f"Pass Load(flip_order=[...]) with each point's partner, or range({count}) if none swap."
    raise current().fatal(ValueError(f"{problem}. {advice}"))
