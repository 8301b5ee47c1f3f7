"""Whether an image's bands come first, as `Normalize` leaves them, or last."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from numpy.typing import NDArray

from headrace.core.errors import one_of

Layout = Literal["CHW", "HWC"] | None
_FEW = 4


def checked(layout: Layout) -> Layout:
    if layout is not None:
        one_of("layout", layout, ("CHW", "HWC"))
    return layout


def is_planar(images: Sequence[NDArray[Any]], layout: Layout) -> bool:
    """As `layout` says, or else as their shapes leave no doubt."""
    if layout:
        return layout == "CHW"
    firsts, middles, lasts = ({image.shape[axis] for image in images} for axis in range(3))
    signs = [
        (len(lasts) > 1, len(firsts) > 1),  # the bands are as many in each
        (max(firsts) <= _FEW, max(lasts) <= _FEW),
        (False, images[0].dtype.kind != "f"),
        (middles == lasts, middles == firsts),  # squares
        (max(firsts) <= _FEW, False),
    ]
    for bands_first, bands_last in signs:
        if bands_first != bands_last:
            return bands_first
    raise ValueError(
        f'images of shape {images[0].shape} may have their bands first or last: pass layout="CHW" or "HWC"'
    )
