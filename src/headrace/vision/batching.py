"""Collations for images of unequal size."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.collate.box_fields import sort_fields
from headrace.collate.default import collate
from headrace.core.errors import whole_number
from headrace.core.protocols import Stage
from headrace.core.remainder import Remainder
from headrace.vision.layout import Layout, checked, is_planar
from headrace.vision.on_device import Finishing, is_unfinished
from headrace.vision.targets.masks import fill_for, is_semantic, require_ignorable

Sample = Mapping[str, Any]


class Targets(Stage):
    """A `collate=` that gives (images, targets) as torchvision's detectors take them.

    Images are float32 CHW, from 0 to 1 unless they were normalised. With `background`, labels count from 1.
    """

    is_built_in = True

    def __init__(self, background: bool = True, layout: Layout = None) -> None:
        self.background, self._layout = bool(background), checked(layout)

    def __call__(self, samples: Sequence[Sample]) -> tuple[list[Any], list[dict[str, Any]]]:
        if not all(
            isinstance(sample, Mapping) and "image" in sample and "boxes" in sample for sample in samples
        ):
            raise TypeError(
                "Targets takes samples that have an 'image' and 'boxes': map a Load before .batch"
            )
        images = [sample["image"] for sample in samples]
        if not is_planar(images, self._layout):
            images = [np.ascontiguousarray(image.transpose(2, 0, 1)) for image in images]
        return list(map(_as_floats, images)), list(map(self._target, samples))

    def _target(self, sample: Sample) -> dict[str, Any]:
        boxes = np.asarray(sample["boxes"], np.float32).reshape(-1, 4)
        whole = ("image_id", "original_size", "to_original", "flip_order", "is_padding")
        target = {name: sample[name] for name in (*sort_fields([sample])[0], *whole) if name in sample}
        return target | {
            "boxes": boxes,
            "labels": np.asarray(sample.get("labels", [0] * len(boxes)), np.int64) + self.background,
            "iscrowd": np.asarray(target.pop("crowd", [0] * len(boxes)), np.int64),
            "area": (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1]),
        }


def _as_floats(image: NDArray[Any]) -> NDArray[Any]:
    if image.dtype.kind == "f":
        return image.astype(np.float32, copy=False)
    return np.asarray(np.divide(image, np.iinfo(image.dtype).max, dtype=np.float32))


class PadImages(Stage):
    """A `collate=` that pads images and their masks, below and to the right, to the batch's largest.

    That is rounded up to `multiple`. The batch gains `image_size`, each one's own height and width.
    """

    is_built_in = True

    def __init__(
        self, multiple: int = 1, value: float = 0, mask_fill: float | None = None, layout: Layout = None
    ) -> None:
        self._multiple, self._value = whole_number("multiple", multiple, 1), value
        self._mask_fill, self._layout = mask_fill, checked(layout)

    def __call__(self, samples: Sequence[Sample]) -> dict[str, Any]:
        if not all(isinstance(sample, Mapping) and np.ndim(sample.get("image")) == 3 for sample in samples):  # type: ignore[arg-type]
            raise TypeError("PadImages takes samples that have an 'image': map a Load before .batch")
        images = [sample["image"] for sample in samples]
        is_left = is_unfinished(samples[0])
        axis = int(not is_left and is_planar(images, self._layout))
        sizes = np.array([image.shape[axis : axis + 2] for image in images], np.int64)
        size = (-(-sizes.max(axis=0) // self._multiple) * self._multiple).tolist()
        padded = {"image": _padded(images, size, axis, 0 if is_left else self._value)}
        if is_semantic(samples[0].get("mask")):
            masks = [sample["mask"] for sample in samples]
            for mask in masks:
                if self._mask_fill is None and list(mask.shape[:2]) != size:
                    require_ignorable(mask, "'mask'")
            padded["mask"] = _padded(masks, size, 0, fill_for(masks[0].dtype, self._mask_fill))
        if samples[0].get("masks") is not None:
            padded["masks"] = _padded([sample["masks"] for sample in samples], size, 1, 0)
        rest = collate(
            [{key: value for key, value in sample.items() if key not in padded} for sample in samples]
        )
        return {**rest, **padded, "image_size": sizes}

    def carries(self, remainder: Remainder) -> Remainder | None:
        if not isinstance(remainder, Finishing) or self._layout == "HWC":
            return None
        return replace(remainder, padding=self._value)


def _padded(arrays: Sequence[NDArray[Any]], size: Sequence[int], axis: int, value: float) -> NDArray[Any]:
    """`axis` is that of the rows."""
    shape = np.max([array.shape for array in arrays], axis=0)
    shape[axis : axis + 2] = size
    batch = np.zeros((len(arrays), *shape), np.result_type(*arrays))
    if value:
        batch[...] = value
    for row, array in zip(batch, arrays, strict=True):
        row[tuple(map(slice, array.shape))] = array
    return batch
