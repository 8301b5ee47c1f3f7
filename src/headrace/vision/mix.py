"""`Mix`: mixup and CutMix of a batch with itself in reverse."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from headrace.core import tracing
from headrace.core.context import current
from headrace.core.described import Described
from headrace.core.errors import whole_number
from headrace.core.footprint import root_of
from headrace.core.keys import Draws
from headrace.core.protocols import Stage
from headrace.core.remainder import Remainder
from headrace.vision.layout import Layout, checked, is_planar
from headrace.vision.on_device import MIXED, Finishing, Mixed, is_unfinished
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
        fields = dict(batch)
        if (self._mixup or self._cutmix) and draws.uniform() < self._p:
            cuts = self._cutmix and (not self._mixup or draws.uniform() < self._switch)
            own, patch = draws.beta(self._cutmix if cuts else self._mixup), None
            if cuts:
                has_planes = not is_unfinished(batch) and is_planar([images[0]], self._layout)
                size = images.shape[2:] if has_planes else images.shape[1:3]
                patch = _Patch.drawn(size, own, has_planes, draws)
                own = 1 - patch.height * patch.width / math.prod(size)
            if is_unfinished(batch):
                fields[MIXED] = (*batch.get(MIXED, ()), _for_device(len(images), 1 - own, patch))
            else:
                fields["image"] = _mixed(images, 1 - own, patch)
            tracing.open_line(f"Mix: {'CutMix' if cuts else 'mixup'}, keeping {own:.2f} of each", always=True)
        return fields | {"label": labels * np.float32(own) + labels[::-1] * np.float32(1 - own)}

    def carries(self, remainder: Remainder) -> Remainder | None:
        return remainder if isinstance(remainder, Finishing) and self._layout != "HWC" else None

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


class _Patch(NamedTuple):
    top: int
    left: int
    height: int
    width: int
    has_planes: bool

    @classmethod
    def drawn(cls, size: Sequence[int], own: float, has_planes: bool, draws: Draws) -> _Patch:
        ends = []
        for side in size:
            half, centre = int(side * math.sqrt(1 - own)) // 2, draws.below(side)
            ends.append((max(centre - half, 0), min(centre + half, side)))
        (top, bottom), (left, right) = ends
        return cls(top, left, bottom - top, right - left, has_planes)


def _mixed(images: NDArray[Any], weight: float, patch: _Patch | None) -> NDArray[Any]:
    # Only a buffer of the loader's own may be written to.
    if not (hasattr(root_of(images).base, "leased_bytes") and images.flags.c_contiguous):
        images = images.copy()
    if patch is None:
        (kernels if images.dtype == np.float32 else fallback).mix_pairs(images, len(images), weight)
        return images
    planes = images if patch.has_planes else np.moveaxis(images, 3, 1)
    patches = planes[:, :, patch.top : patch.top + patch.height, patch.left : patch.left + patch.width]
    for first, second in zip(patches[: len(patches) // 2], patches[::-1], strict=False):
        kept = first.copy()
        first[...], second[...] = second, kept
    return images


def _for_device(rows: int, weight: float, patch: _Patch | None) -> Mixed:
    partners = np.arange(rows - 1, -1, -1, dtype=np.int32)
    if patch is None:
        return Mixed(partners, np.full(rows, weight, np.float32), None)
    return Mixed(partners, None, np.tile(np.array(patch[:4], np.int64), (rows, 1)))
