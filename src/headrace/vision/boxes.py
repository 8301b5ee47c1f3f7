"""Boxes that follow an image's pixels, and the way back to where they were."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from headrace.core.box_fields import ALWAYS_PER_BOX, per_box_fields
from headrace.core.collate import as_numpy
from headrace.core.context import SampleContext
from headrace.vision.geometry import View
from headrace.vision.kernels.types import Matrix

Corners = NDArray[np.float64]
Size = tuple[int, int]


class Boxes:
    """One record's boxes on their way through the ops."""

    def __init__(
        self, record: Mapping[str, Any], fields: Sequence[str] | None, upright: bool, context: SampleContext
    ) -> None:
        self._record = record
        self._context = context
        self._upright = upright or "boxes" not in record
        self.corners = _corners_of(record.get("boxes", ()))
        self._kept = np.arange(len(self.corners))
        self._fields = _fields_to_follow(record, fields)
        self._forward = np.eye(3)
        self._size = (0, 0)

    def start(self, stored: Size, view: View) -> None:
        """Bring the boxes into the upright image that `view` shows."""
        declared = self._declared_size()
        is_upright = self._upright or declared == view.size != stored
        self._size = height, width = view.size if is_upright else stored
        if declared not in (None, stored, view.size):
            self._context.notice(
                "an annotation gives another size than its image has, so its boxes may be misplaced. "
                "`headrace check` lists such files."
            )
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
        return result

    def _declared_size(self) -> Size | None:
        record = self._record
        if "original_size" not in record or "to_original" in record or not min(record["original_size"]):
            return None
        height, width = record["original_size"]
        return int(height), int(width)

    def _require_inside(self, height: int, width: int) -> None:
        left, top, right, bottom = self.corners.T
        wrong = (right < left) | (bottom < top) | (left > width) | (top > height) | (right < 0) | (bottom < 0)
        if wrong.any():
            first = int(wrong.argmax())
            raise ValueError(
                f"box {first}, {self.corners[first].tolist()}, is reversed or lies outside the image of "
                f"{width}x{height}. Boxes are (x1, y1, x2, y2) in pixels, not (x, y, width, height)."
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


def _fields_to_follow(record: Mapping[str, Any], named: Sequence[str] | None) -> list[str]:
    if "boxes" not in record:
        return []
    count = len(record["boxes"])
    certain = [name for name in ALWAYS_PER_BOX if name in record] + list(named or ())
    for name in certain:
        if name not in record:
            raise KeyError(f"box_fields names {name!r}, but the record has {list(record)}")
        if not hasattr(record[name], "__len__") or len(record[name]) != count:
            raise ValueError(f"{name!r} must have one entry for each of the record's {count} boxes")
    return list(dict.fromkeys(certain + (per_box_fields([record]) if named is None else [])))


def _chosen(name: str, values: Any, kept: NDArray[Any]) -> Any:
    if isinstance(values, (list, tuple)):
        chosen = [values[i] for i in kept.tolist()]
        is_labels = name == "labels" and all(isinstance(value, (int, np.integer)) for value in values)
        return np.array(chosen, np.int64) if is_labels else chosen
    return as_numpy(values)[kept]
