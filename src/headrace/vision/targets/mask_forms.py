"""Masks as they are stored: files of ids, and COCO's run lengths."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.errors import printable
from headrace.io import watching
from headrace.vision.decode.files import Encoded
from headrace.vision.decode.pillow import PillowImage
from headrace.vision.render.geometry import View


def read_ids(path: str) -> tuple[NDArray[Any], str, bool]:
    """Its values, upright; its name for messages; and whether it had to be turned."""
    watching.opens(path)
    with closing(Encoded(path)) as file:
        image = PillowImage(file)
        ids = image.values(as_colours=False)
    if ids.shape[2] > 1 and (ids.shape[2] == 2 or (ids[..., 1:3] == ids[..., :1]).all()):
        ids = ids[..., :1]
    if ids.shape[2] > 1:
        raise file.error("has colours, but a mask holds class ids. Save it as a grey or palette image.")
    view = View.of(image.height, image.width, image.orientation)
    ids = ids[..., 0].T if view.transposed else ids[..., 0]
    return (
        ids[:: -1 if view.y.flipped else 1, :: -1 if view.x.flipped else 1],
        printable(path),
        image.orientation != 1,
    )


def bitmap_of(rle: Mapping[str, Any]) -> NDArray[np.bool_]:
    (height, width), counts = rle["size"], rle["counts"]
    runs = _unpacked(counts) if isinstance(counts, (str, bytes)) else np.asarray(counts, np.int64)
    if runs.sum() != height * width or (runs < 0).any():
        raise ValueError(
            f"a mask's run lengths add up to {runs.sum():,}, but it has {height * width:,} pixels"
        )
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(width, height).T


def _unpacked(text: str | bytes) -> NDArray[np.int64]:
    """Each is a signed number in groups of five bits. From the fourth on, it is added to the last but one."""
    codes = np.frombuffer(text.encode() if isinstance(text, str) else text, np.uint8).astype(np.int64) - 48
    if not len(ends := np.flatnonzero(codes & 32 == 0)):
        return ends
    starts = np.concatenate([[0], ends[:-1] + 1])
    digits = np.where(codes & 48 == 16, (codes & 31) - 32, codes & 31)[: ends[-1] + 1]
    runs = np.add.reduceat(
        digits << 5 * (np.arange(len(digits)) - np.repeat(starts, ends - starts + 1)), starts
    )
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs
