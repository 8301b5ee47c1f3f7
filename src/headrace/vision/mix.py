"""`Mix`: mixup and CutMix of a batch with itself in reverse."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core import tracing
from headrace.core.context import current
from headrace.core.described import Described
from headrace.core.errors import whole_number
from headrace.core.footprint import root_of
from headrace.core.keys import Draws
from headrace.core.protocols import Stage
from headrace.vision.layout import Layout, checked, is_planar
from headrace.vision.ops import arguments
from headrace.vision.render import kernels
from headrace.vision.render.kernels import fallback


class Mix(Described, Stage):
    """As timm's `Mixup`. It goes after `.batch`, and makes `label` float32 of shape (batch, classes).

    `mixup` and `cutmix` are each one's alpha, or 0 for never. A batch is mixed with probability `p`, and
    where both are on, it is cut with probability `switch`.
    """

    is_built_in = is_random = True

    def __init__(
        self,
        classes: int,
        mixup: float = 0.8,
        cutmix: float = 1.0,
        smoothing: float = 0.1,
        p: float = 1.0,
        switch: float = 0.5,
        layout: Layout = None,
    ) -> None:
        self._layout = checked(layout)
        self._classes, self._p = whole_number("classes", classes, 1), arguments.probability(p)
        self._mixup, self._cutmix = (
            arguments.number("mixup", mixup, 0, 1e6),
            arguments.number("cutmix", cutmix, 0, 1e6),
        )
        self._smoothing, self._switch = (
            arguments.number("smoothing", smoothing, 0, 1),
            arguments.number("switch", switch, 0, 1),
        )

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        images = batch.get("image") if isinstance(batch, Mapping) else None
        if not isinstance(images, np.ndarray) or images.ndim != 4 or "label" not in batch:
            raise TypeError(
                "Mix takes a batch of 'image' and 'label': write .map(Load(...)).batch(64).map(Mix(...))"
            )
        followers = [name for name in ("boxes", "masks", "keypoints", "to_original") if name in batch]
        if followers := ["mask"] * (len(getattr(batch.get("mask"), "shape", ())) > 2) + followers:
            raise ValueError(f"{followers[0]!r} cannot follow Mix. For detection, put Blend in Load.")
        labels, draws, own = self._smoothed(np.asarray(batch["label"])), current().draws(), 1.0
        if (self._mixup or self._cutmix) and draws.uniform() < self._p:
            # Only a buffer of the loader's own may be written to.
            images = (
                images
                if hasattr(root_of(images).base, "leased_bytes") and images.flags.c_contiguous
                else images.copy()
            )
            cuts = self._cutmix and (not self._mixup or draws.uniform() < self._switch)
            own = draws.beta(self._cutmix if cuts else self._mixup)
            if cuts:
                planes = images if is_planar([images[0]], self._layout) else np.moveaxis(images, 3, 1)
                own = _swap_patch(planes, own, draws)
            else:
                (kernels if images.dtype == np.float32 else fallback).mix_pairs(images, len(images), 1 - own)
            tracing.open_line(f"Mix: {'CutMix' if cuts else 'mixup'}, keeping {own:.2f} of each", always=True)
        return {
            **batch,
            "image": images,
            "label": labels * np.float32(own) + labels[::-1] * np.float32(1 - own),
        }

    def _smoothed(self, labels: NDArray[Any]) -> NDArray[np.float32]:
        if labels.shape[1:] == (self._classes,):
            shares = labels.astype(np.float32)
        elif (
            labels.ndim == 1
            and labels.dtype.kind in "iu"
            and 0 <= labels.min() <= labels.max() < self._classes
        ):
            shares = np.zeros((len(labels), self._classes), np.float32)
            shares[np.arange(len(labels)), labels] = 1
        else:
            found = f"{labels.dtype} of shape {labels.shape}"
            found = (
                f"from {labels.min()} to {labels.max()}"
                if labels.ndim == 1 and labels.dtype.kind in "iu"
                else found
            )
            raise ValueError(
                f"Mix needs labels from 0 to {self._classes - 1}, or a row of shares each, not {found}"
            )
        return shares * np.float32(1 - self._smoothing) + np.float32(self._smoothing / self._classes)


def _swap_patch(planes: NDArray[Any], own: float, draws: Draws) -> float:
    """Returns the share that each image keeps."""
    ends = []
    for side in planes.shape[2:]:
        half, centre = int(side * math.sqrt(1 - own)) // 2, draws.below(side)
        ends.append(slice(max(centre - half, 0), min(centre + half, side)))
    patches = planes[:, :, ends[0], ends[1]]
    for first, second in zip(patches[: len(patches) // 2], patches[::-1], strict=False):
        kept = first.copy()
        first[...], second[...] = second, kept
    return float(1 - patches[0].size / planes[0].size)
