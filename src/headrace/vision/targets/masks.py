"""Masks that follow an image's pixels. Values are never mixed, and polygons are drawn once moved."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from headrace.core.context import current
from headrace.core.tensors import as_numpy
from headrace.vision.render import kernels, matrices
from headrace.vision.render.kernels.types import Floats, Matrix
from headrace.vision.targets.mask_files import MaskFile
from headrace.vision.targets.placing import Placing
from headrace.vision.targets.runs import counts_of, pixels_of

Array = NDArray[Any]
IGNORED = 255


class Semantic(NamedTuple):
    read: Callable[[], Array]
    # Its height and width.
    size: tuple[int, ...]
    name: str = "'mask'"
    # Whether its own file has an orientation, which is applied.
    is_upright: bool = False
    reading_bytes: int = 0


def is_semantic(value: Any) -> bool:
    """A flag, or a text's attention mask, is not."""
    if isinstance(value, (list, tuple)):
        return bool(value) and isinstance(value[0], (list, tuple))
    if isinstance(value, Mapping):
        return "bytes" in value or "path" in value
    return isinstance(value, (str, bytes, os.PathLike, Image.Image)) or len(getattr(value, "shape", ())) > 1


def open_semantic(value: Any) -> Semantic:
    if isinstance(value, Mapping):
        file = MaskFile(value.get("path") or "'mask'", value.get("bytes"))
    elif isinstance(value, (str, bytes, os.PathLike)):
        file = MaskFile("'mask'", value) if isinstance(value, bytes) else MaskFile(os.fspath(value))
    else:
        ids = np.asarray(value) if isinstance(value, Image.Image) else as_numpy(value)
        return Semantic(lambda: ids, ids.shape[:2], reading_bytes=2 * ids.nbytes)
    return Semantic(file.read, file.shape, file.name, file.is_upright, file.reading_bytes)


def reading_bytes(record: Mapping[str, Any], size: tuple[int, int]) -> int:
    """A bound on what moving one image's masks allocates besides the result."""
    given = record.get("masks")
    kinds = set(map(type, given)) if isinstance(given, (list, tuple)) else {type(given)}
    # A file of instance ids may be saved as colours.
    each = 0 if kinds <= {list, tuple, type(None)} else 16 if dict in kinds and _files_in(given) else 4
    return max(each * size[0] * size[1], getattr(record.get("mask"), "reading_bytes", 0))


def _files_in(given: Any) -> bool:
    return any(isinstance(entry, Mapping) and "path" in entry for entry in given)


def require_pixels(given: Any) -> None:
    if isinstance(given, (list, tuple)) and given and isinstance(given[0], (list, tuple)):
        outlines = (np.asarray(one) for entry in given if isinstance(entry, (list, tuple)) for one in entry)
        has_fractions = False
        for outline in outlines:
            if outline.max(initial=0) > 1:
                return
            has_fractions |= bool((outline % 1).any())
        if has_fractions:
            raise ValueError(
                "the polygons lie within the first pixel. They must be pixels, not shares of the image."
            )


def fill_for(dtype: np.dtype[Any], fill: float | None) -> float:
    """Class ids are IGNORED where no image shows, and flags and floats are 0."""
    return fill if fill is not None else 0 if dtype.kind in "bf" else IGNORED


def require_ignorable(ids: Array, name: str) -> None:
    """Before padding that nobody chose a value for."""
    if ids.dtype.kind in "iu" and (is_ignored := ids == IGNORED).any():
        others = ids.max(where=~is_ignored, initial=0)
        if not 0 < others < IGNORED:
            problem = (
                f"has {'ids above' if others else 'only 0 and'} {IGNORED}, so {IGNORED} may be a class in it"
            )
            advice = f"Pass mask_fill=0, say, or mask_fill={IGNORED} if those pixels are to be ignored."
            raise current().fatal(
                ValueError(f"{name} {problem}, and padding would become that class. {advice}")
            )


def semantic(parts: Sequence[tuple[Semantic, Placing]], size: tuple[int, int], fill: float | None) -> Array:
    """One file is in memory at a time."""
    out: Array | None = None
    for mask, placing in parts:
        _require_size(mask.size, placing, mask.name)
        ids, limits = mask.read(), placing.limits()
        if fill is None and not _covers(limits, size):
            require_ignorable(ids, mask.name)
        dtype = np.result_type(ids, ids if out is None else out)
        if dtype.kind in "iu":
            dtype = np.promote_types(dtype, np.min_scalar_type(int(fill_for(dtype, fill))))
        out = (
            np.full((*size, *ids.shape[2:]), fill_for(dtype, fill), dtype)
            if out is None
            else out.astype(dtype, copy=False)
        )
        move(ids.astype(dtype, copy=False), matrices.inverse(placing.forward), limits, out)
        del ids
    assert out is not None
    return out


def _covers(limits: Floats, size: tuple[int, int]) -> bool:
    corners = np.array([(x, y, 1) for x in (0.5, size[1] - 0.5) for y in (0.5, size[0] - 0.5)])
    return bool((limits @ corners.T >= 0).all())


def instances(parts: Sequence[tuple[Any, Any, Placing]], size: tuple[int, int]) -> NDArray[np.uint8]:
    """From each image's masks, the rows of them that are wanted, and its placing."""
    wanted = [np.arange(len(given))[rows].tolist() for given, rows, _ in parts]
    out = np.zeros((sum(map(len, wanted)), *size), np.uint8)
    targets, ids_in = iter(out), lru_cache(1)(lambda path: MaskFile(path).read())
    for (given, _, placing), rows in zip(parts, wanted, strict=True):
        given = given if isinstance(given, (list, tuple)) else as_numpy(given)
        limits, back = placing.limits(), matrices.inverse(placing.forward)
        for row, target in zip(rows, targets, strict=False):
            if isinstance(entry := given[row], (list, tuple)) and not _is_bitmap(entry, placing.size):
                _draw(entry, placing.forward, limits, target)
                continue
            if isinstance(entry, Mapping):
                entry = (
                    ids_in(entry["path"]) == entry["id"]
                    if "path" in entry
                    else pixels_of(counts_of(entry["counts"]), entry["size"])
                )
            _require_size((bitmap := as_numpy(entry)).shape, placing, f"'masks' entry {row}")
            if bitmap.dtype.kind == "f":
                bitmap = bitmap > 0.5
            if is_by_columns := not bitmap.flags.c_contiguous and bitmap.flags.f_contiguous:
                bitmap = bitmap.T
            to_source = matrices.then(back, matrices.TRANSPOSED) if is_by_columns else back
            move(bitmap.astype(bool, copy=False), to_source, limits, target)
    return out


def _is_bitmap(rows: Sequence[Any], size: tuple[int, int]) -> bool:
    return len(rows) == size[0] and all(np.shape(row) == size[1:] for row in rows)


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
