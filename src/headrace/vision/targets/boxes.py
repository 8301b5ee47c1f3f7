"""Boxes that follow an image's pixels, and the way back to where they were."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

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
from headrace.vision.render.geometry import View
from headrace.vision.render.kernels.types import Matrix, Pixels
from headrace.vision.targets.frames import Size, boxes_are_upright
from headrace.vision.targets.movement import has_moved, thumbnail

Corners = NDArray[np.float64]


class Boxes:
    """One record's boxes on their way through the ops."""

    def __init__(
        self,
        record: Mapping[str, Any],
        fields: Sequence[str] | None,
        upright: bool | None,
        context: Context,
    ) -> None:
        """`fields` and `upright` are `Load`'s `box_fields` and `upright_boxes`."""
        self._record = record = dict(record)
        self._context = context
        self._upright = upright
        self.corners = _corners_of(record.get("boxes", ()))
        self._kept = np.arange(len(self.corners))
        self._fields: list[str] = []
        if "boxes" in record:
            self._fields = _fields_to_follow(record, fields, context)
        self._forward = np.eye(3)
        self._size = (0, 0)

    def start(self, stored: Size, view: View) -> None:
        """Bring the boxes into the upright image that `view` shows."""
        # One orientation stands for all that swap the sides, and one for all that keep them.
        orientation = 6 if view.transposed else 3 if view.y.flipped or view.x.flipped else 1
        is_upright = boxes_are_upright(self._record, stored, orientation, self._upright)
        self._size = height, width = view.size if is_upright else stored
        self._require_inside(height, width)
        if not is_upright:
            if view.transposed:
                self.move((0, 1, 0, 1, 0, 0))
            for vertical, axis in ((True, view.y), (False, view.x)):
                if axis.flipped:
                    self.flip(vertical, axis.size)
        self.clip(*view.size)

    def move(self, matrix: Matrix) -> None:
        step = np.array((*matrix, 0, 0, 1)).reshape(3, 3)
        self._forward = step @ self._forward
        self.corners = _moved(self.corners, step)

    def flip(self, vertical: bool, length: int) -> None:
        self.move((1, 0, 0, 0, -1, length) if vertical else (-1, 0, length, 0, 1, 0))

    def clip(self, height: int, width: int) -> None:
        corners = self.corners = np.minimum(np.maximum(self.corners, 0), (width, height, width, height))
        # Compared as they will be delivered, so that no sliver rounds to nothing.
        rounded = corners.astype(np.float32)
        self.keep((rounded[:, 2] > rounded[:, 0]) & (rounded[:, 3] > rounded[:, 1]))

    def keep(self, wanted: NDArray[np.bool_]) -> None:
        self.corners, self._kept = self.corners[wanted], self._kept[wanted]

    def fields(self, size: Size) -> dict[str, Any]:
        """What to set in the record, whose image has come out at `size`."""
        self.clip(*size)
        record, back = self._record, np.linalg.inv(self._forward)
        result: dict[str, Any] = {"original_size": np.array(self._size, np.int64)}
        if "to_original" in record:  # from an earlier Load
            back = np.vstack([record["to_original"], (0, 0, 1)]) @ back
            result.clear()
        result["to_original"] = back[:2].astype(np.float32)
        if "boxes" in record:
            result["boxes"] = self.corners.astype(np.float32)
            for name in self._fields:
                result[name] = _chosen(name, record[name], self._kept)
            if DECLARATION in record:  # for a later Load, and for the batch
                result[DECLARATION] = roles_in(record)
        return result

    def before_function(self, image: Pixels) -> None:
        self._before = image.shape, thumbnail(image) if len(self.corners) else None

    def after_function(self, image: Pixels, name: str) -> None:
        shape, before = self._before
        if image.shape != shape:
            raise ValueError(f"{name} changed the image's size, and boxes cannot follow a function")
        if before and has_moved(before, thumbnail(image), shape[1] / shape[0]):
            raise self._context.fatal(
                ValueError(
                    f"{name} moved the image's pixels, and boxes cannot follow a function. Use Flip, Rotate "
                    "or a crop, or move both the image and its boxes in a map after Load."
                )
            )

    def _require_inside(self, height: int, width: int) -> None:
        left, top, right, bottom = self.corners.T
        wrong = (right < left) | (bottom < top) | (left > width) | (top > height) | (right < 0) | (bottom < 0)
        if wrong.any():
            first = int(wrong.argmax())
            raise ValueError(
                f"box {first}, {self.corners[first].tolist()}, is reversed or lies outside the image of "
                f"{width}x{height}. Boxes are (x1, y1, x2, y2) in pixels, not (x, y, width, height)."
            )
        is_tiny = self.corners.max(initial=0) <= 1 and (self.corners % 1).any() and min(height, width) > 8
        if is_tiny and "to_original" not in self._record:
            raise ValueError(
                "the boxes lie within the first pixel. They must be pixels, not shares of the image."
            )
        if ((right == left) | (bottom == top)).any():
            self._context.notice("Load leaves out boxes that have no width or no height")


def to_original(boxes: ArrayLike, sample: Mapping[str, Any]) -> NDArray[np.float32]:
    """Boxes in a loaded image, as they lie in its file and its annotation, clipped to it.

    Takes (N, 4) with a sample from `Load`, or (batch, N, 4) with a batch. Tensors are accepted.
    """
    if "to_original" not in sample:
        raise KeyError("this sample has no 'to_original': pass Load(..., invertible=True)")
    corners, matrix = as_numpy(boxes).astype(np.float64), as_numpy(sample["to_original"])
    if not corners.size and corners.ndim == 1:
        corners = corners.reshape(0, 4)
    if corners.ndim != matrix.ndim or corners.shape[:-2] != matrix.shape[:-2] or corners.shape[-1] != 4:
        expected = ", ".join(map(str, (*matrix.shape[:-2], "N", 4)))
        raise ValueError(f"expected boxes of shape ({expected}), but got {corners.shape}")
    limits = as_numpy(sample["original_size"])[..., None, [1, 0, 1, 0]]
    result: NDArray[np.float32] = np.clip(_moved(corners, matrix), 0, limits).astype(np.float32)
    return result


def _moved(corners: Corners, matrix: NDArray[Any]) -> Corners:
    """The smallest upright boxes around the moved ones."""
    linear = matrix[..., :2, :2].swapaxes(-1, -2)
    rising, falling, shift = np.maximum(linear, 0), np.minimum(linear, 0), matrix[..., None, :2, 2]
    low, high = corners[..., :2], corners[..., 2:]
    return np.concatenate([low @ rising + high @ falling + shift, high @ rising + low @ falling + shift], -1)


def _corners_of(boxes: Any) -> Corners:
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
    followed = _fields_to_follow(declared := dict(record), fields, current())
    # Such entries lack the declaration, and of the sources' fields only the labels followed the boxes.
    return DECLARATION in declared or (fields is not None and bool(set(followed) - {"labels"}))


def _fields_to_follow(record: dict[str, Any], named: Sequence[str] | None, context: Context) -> list[str]:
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
    if "labels" in record and "labels" not in declared:
        require_per_box(record, "labels")
        declared.append("labels")
    return declared


def _chosen(name: str, values: Any, kept: NDArray[Any]) -> Any:
    if isinstance(values, (list, tuple)):
        chosen = [values[i] for i in kept.tolist()]
        is_labels = name == "labels" and all(isinstance(value, (int, np.integer)) for value in values)
        return np.array(chosen, np.int64) if is_labels else chosen
    return as_numpy(values)[kept]
