"""Masks that follow an image's pixels. Values are never mixed, and polygons are drawn once moved."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from headrace.core.tensors import as_numpy
from headrace.vision.render import kernels, matrices
from headrace.vision.render.kernels.types import Floats, Matrix
from headrace.vision.targets.mask_forms import bitmap_of, read_ids
from headrace.vision.targets.placing import Placing

Array = NDArray[Any]
IGNORED = 255


class Semantic(NamedTuple):
    ids: Array
    name: str = "'mask'"
    # Whether its own file has an orientation, which has been applied.
    is_upright: bool = False


def is_semantic(value: Any) -> bool:
    """A flag, or a text's attention mask, is not."""
    return isinstance(value, (str, os.PathLike, Image.Image)) or len(getattr(value, "shape", ())) > 1


def open_semantic(value: Any) -> Semantic:
    if isinstance(value, (str, os.PathLike)):
        return Semantic(*read_ids(os.fspath(value)))
    return Semantic(np.asarray(value) if isinstance(value, Image.Image) else as_numpy(value))


def semantic(parts: Sequence[tuple[Semantic, Placing]], size: tuple[int, int]) -> Array:
    """Class ids are IGNORED where no image shows, and flags and floats are 0."""
    dtype = np.result_type(*(mask.ids for mask, _ in parts))
    dtype = np.promote_types(dtype, np.uint8) if dtype.kind == "i" else dtype
    out = np.full((*size, *parts[0][0].ids.shape[2:]), 0 if dtype.kind in "bf" else IGNORED, dtype)
    for mask, placing in parts:
        _require_size(mask.ids.shape[:2], placing, mask.name)
        move(mask.ids.astype(dtype, copy=False), matrices.inverse(placing.forward), placing.limits(), out)
    return out


def instances(parts: Sequence[tuple[Any, Any, Placing]], size: tuple[int, int]) -> NDArray[np.uint8]:
    """From each image's masks, the rows of them that are wanted, and its placing."""
    wanted = [np.arange(len(given))[rows].tolist() for given, rows, _ in parts]
    out, file_of = np.zeros((sum(map(len, wanted)), *size), np.uint8), cache(read_ids)
    targets = iter(out)
    for (given, _, placing), rows in zip(parts, wanted, strict=True):
        given = given if isinstance(given, (list, tuple)) else as_numpy(given)
        limits, back = placing.limits(), matrices.inverse(placing.forward)
        for row, target in zip(rows, targets, strict=False):
            if isinstance(entry := given[row], (list, tuple)):
                _draw(entry, placing.forward, limits, target)
                continue
            if isinstance(entry, Mapping):
                entry = file_of(entry["path"])[0] == entry["id"] if "path" in entry else bitmap_of(entry)
            _require_size((bitmap := as_numpy(entry)).shape, placing, f"'masks' entry {row}")
            if bitmap.dtype.kind == "f":
                bitmap = bitmap > 0.5
            if is_by_columns := not bitmap.flags.c_contiguous and bitmap.flags.f_contiguous:
                bitmap = bitmap.T
            to_source = matrices.then(back, matrices.TRANSPOSED) if is_by_columns else back
            move(bitmap.astype(bool, copy=False), to_source, limits, target)
    return out


def move(source: Array, to_source: Matrix, limits: Floats, out: Array) -> None:
    given, target = (np.ascontiguousarray(a).reshape(*a.shape[:2], -1).view(np.uint8) for a in (source, out))
    kernels.move_labels(given, to_source, limits, target)


def _draw(polygons: Sequence[Any], forward: Matrix, limits: Floats, out: Array) -> None:
    a, b, c, d, e, f = forward
    for polygon in polygons:
        points = np.asarray(polygon, np.float64)
        if points.size % 2 or not points.ndim or not np.isfinite(points).all():
            raise ValueError("a mask is a list of polygons, and each of those is numbers x1, y1, x2, y2, ...")
        if points.size:
            kernels.draw_polygon(
                points.reshape(-1, 2) @ np.array([[a, d], [b, e]]) + (c, f), limits, out[..., None]
            )


def _require_size(shape: tuple[int, ...], placing: Placing, name: str) -> None:
    if shape != placing.size:
        raise ValueError(
            f"{name} has shape {shape}, but its image has {placing.size}. If it is no mask of the image's "
            "pixels, give the field another name."
        )
