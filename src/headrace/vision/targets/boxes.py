"""Boxes and their fields: checked, moved and chosen."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.collate.box_fields import (
    DECLARATION,
    require_per_box,
    roles_from,
    roles_in,
    sort_fields,
    undeclared,
)
from headrace.core.context import Context, current
from headrace.core.tensors import as_numpy
from headrace.vision.render.kernels.types import Matrix

Corners = NDArray[np.float64]


def require_inside(
    corners: Corners, height: int, width: int, record: Mapping[str, Any], context: Context
) -> None:
    if not len(corners):
        return
    (left, top, _, _), (_, _, right, bottom), sides = (
        corners.max(0).tolist(),
        corners.min(0).tolist(),
        corners[:, 2:] - corners[:, :2],
    )
    if (least := sides.min()) < 0 or left > width or top > height or right < 0 or bottom < 0:
        wrong = (sides < 0) | (corners[:, :2] > (width, height)) | (corners[:, 2:] < 0)
        first = int(wrong.any(axis=1).argmax())
        raise ValueError(
            f"box {first}, {corners[first].tolist()}, is reversed or lies outside the image of "
            f"{width}x{height}. Boxes are (x1, y1, x2, y2) in pixels, not (x, y, width, height)."
        )
    is_tiny = max(left, top) <= 1 and corners.max() <= 1 and (corners % 1).any() and min(height, width) > 8
    if is_tiny and "to_original" not in record:
        raise ValueError(
            "the boxes lie within the first pixel. They must be pixels, not shares of the image."
        )
    if least == 0:
        context.notice("Load leaves out boxes that have no width or no height")


def moved(corners: Corners, matrix: Matrix) -> Corners:
    a, b, c, d, e, f = matrix
    if not len(corners):
        return corners
    if b == d == 0 and a > 0 < e:
        return corners * (a, e, a, e) + (c, f, c, f)
    return around_moved(corners, np.array(matrix, np.float64).reshape(2, 3))


def around_moved(corners: Corners, matrix: NDArray[Any]) -> Corners:
    """The smallest upright boxes around the moved ones."""
    linear = matrix[..., :2, :2].swapaxes(-1, -2)
    rising, falling, shift = np.maximum(linear, 0), np.minimum(linear, 0), matrix[..., None, :2, 2]
    low, high = corners[..., :2], corners[..., 2:]
    return np.concatenate([low @ rising + high @ falling + shift, high @ rising + low @ falling + shift], -1)


def corners_of(boxes: Any) -> Corners:
    try:
        corners = np.asarray(as_numpy(boxes), np.float64)
    except (TypeError, ValueError):
        raise ValueError("'boxes' must be N rows of four numbers: x1, y1, x2, y2") from None
    if not corners.size:
        return corners.reshape(0, 4)
    if corners.ndim != 2 or corners.shape[1] != 4:
        raise ValueError(f"'boxes' must have shape (N, 4), not {corners.shape}")
    if not np.isfinite(corners).all():
        raise ValueError("'boxes' holds a NaN or an infinity")
    return corners


def outdated_in_cache_1(record: Mapping[str, Any], fields: Sequence[str] | None) -> bool:
    """Whether its per-box fields are stored otherwise than `Load` gives them. It raises what `Load` would."""
    if "boxes" not in record:
        return False
    followed = fields_to_follow(declared := dict(record), fields, current())
    # Such entries lack the declaration, and of the sources' fields only the labels followed the boxes.
    return DECLARATION in declared or (fields is not None and bool(set(followed) - {"labels"}))


def fields_to_follow(record: dict[str, Any], named: Sequence[str] | None, context: Context) -> list[str]:
    """It adds `named` to the record's declaration."""
    if missing := [name for name in named or () if name not in record]:
        raise KeyError(f"box_fields names {missing[0]!r}, but the record has {list(record)}")
    if named is not None:
        earlier = [name for name, is_per_box in roles_in(record).items() if is_per_box]
        if roles := roles_from(record, [*earlier, *named]):
            record[DECLARATION] = roles
    declared, doubtful = sort_fields([record])
    if doubtful:  # dropping such samples would thin out the images with that many boxes
        raise context.fatal(undeclared(doubtful))
    for name in ("labels", "masks", "keypoints"):
        if name in record and name not in declared:
            require_per_box(record, name)
            declared.append(name)
    return declared


def chosen(name: str, values: Any, kept: NDArray[Any]) -> Any:
    if isinstance(values, (list, tuple)):
        picked = [values[i] for i in kept.tolist()]
        is_labels = name == "labels" and all(isinstance(value, (int, np.integer)) for value in values)
        return np.array(picked, np.int64) if is_labels else picked
    return as_numpy(values)[kept]


def joined(parts: Sequence[Any]) -> Any:
    """One field of several images' boxes. An image without any may have left its type and shape open."""
    parts = [part for part in parts if len(part)] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    return (
        [entry for part in parts for entry in part] if isinstance(parts[0], list) else np.concatenate(parts)
    )
