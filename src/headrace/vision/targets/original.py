"""The way back from a loaded image to its file."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from headrace.core.errors import one_of
from headrace.core.tensors import as_numpy
from headrace.vision.render import matrices
from headrace.vision.targets import boxes as box_math
from headrace.vision.targets import keypoints, masks


def to_original(
    boxes: ArrayLike,
    sample: Mapping[str, Any],
    kind: Literal["boxes", "keypoints", "masks", "mask"] = "boxes",
) -> Any:
    """Boxes in a loaded image, as they lie in its file and its annotation, clipped to it.

    Takes (N, 4) with a sample from `Load`, or (batch, N, 4) with a batch. Tensors are accepted.
    With another `kind` it takes what that field holds. A batch's masks come as a list, as their sizes differ.
    """
    one_of("kind", kind, ("boxes", "keypoints", "masks", "mask"))
    if "to_original" not in sample:
        raise KeyError("this sample has no 'to_original': pass Load(..., invertible=True)")
    values, back, size = map(as_numpy, (boxes, sample["to_original"], sample["original_size"]))
    if kind == "boxes":
        return _boxes(values.astype(np.float64), back, size)
    if back.ndim == 3:
        if len(values) != len(back):
            raise ValueError(f"expected {kind} for {len(back)} samples, but got shape {values.shape}")
        names = [name for name in ("to_original", "original_size", "flip_order") if name in sample]
        each = [
            to_original(own, {name: sample[name][row] for name in names}, kind)
            for row, own in enumerate(values)
        ]
        return np.stack(each) if kind == "keypoints" else each
    if kind == "keypoints":
        return _points(values, back, sample.get("flip_order"))
    return _masks(values, back, tuple(size.tolist()), is_ids=kind == "mask" and values.dtype.kind in "iu")


def _boxes(corners: NDArray[Any], back: NDArray[Any], size: NDArray[Any]) -> NDArray[np.float32]:
    if not corners.size and corners.ndim == 1:
        corners = corners.reshape(0, 4)
    if corners.ndim != back.ndim or corners.shape[:-2] != back.shape[:-2] or corners.shape[-1] != 4:
        expected = ", ".join(map(str, (*back.shape[:-2], "N", 4)))
        raise ValueError(f"expected boxes of shape ({expected}), but got {corners.shape}")
    limits = size[..., None, [1, 0, 1, 0]]
    result: NDArray[np.float32] = np.clip(box_math.around_moved(corners, back), 0, limits).astype(np.float32)
    return result


def _points(values: NDArray[Any], back: NDArray[Any], flip_order: Any) -> NDArray[np.float32]:
    if values.ndim < 2 or values.shape[-1] not in (2, 3):
        raise ValueError(f"expected key points of shape (..., K, 2) or (..., K, 3), but got {values.shape}")
    points = values.astype(np.float32)
    is_there = points.any(axis=-1) | (values.shape[-1] == 2)
    points[is_there, :2] = points[is_there, :2] @ back[:, :2].T + back[:, 2]
    if np.linalg.det(back[:, :2]) > 0:
        return points
    return points[..., np.argsort(keypoints.checked_order(flip_order, points.shape[-2])), :]


def _masks(values: NDArray[Any], back: NDArray[Any], size: tuple[int, ...], is_ids: bool) -> NDArray[Any]:
    """What the ops cropped away is 0, or ignored."""
    if values.ndim < 2:
        raise ValueError(f"expected masks of shape (..., height, width), but got {values.shape}")
    out = np.full((*values.shape[:-2], *size), masks.IGNORED * is_ids, values.dtype)
    a, b, c, d, e, f = forward = matrices.inverse(tuple(back.ravel().tolist()))
    limits = np.array([(a, b, c), (-a, -b, values.shape[-1] - c), (d, e, f), (-d, -e, values.shape[-2] - f)])
    for place in np.ndindex(values.shape[:-2]):
        masks.move(values[place], forward, limits, out[place])
    return out
