"""Decodes a record's files of class ids and instance ids, and says what is wrong with them."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from headrace.check.probes import Facts
from headrace.core.context import current
from headrace.io import paths
from headrace.vision.decode.files import Encoded
from headrace.vision.decode.formats import Header
from headrace.vision.decode.pillow import PillowImage
from headrace.vision.targets.mask_files import MaskFile

# Left, top, right and bottom.
Extent = tuple[float, float, float, float]

IGNORED = (255, 65535)
# The array of ids, and what counting them takes.
_BYTES_A_PIXEL = 16
_MOST_NAMED = 8


class _Fault(Exception):
    """Its arguments are the kind of finding and its text."""


def check_class_ids(file: str, header: Header, classes: int, facts: Facts) -> None:
    """`header` is the image's. `classes` is 0 if their number is unknown."""
    try:
        facts.ids = list(_extents_in(file, header, False))
    except _Fault as fault:
        facts.problems.append(fault.args)
    if classes and (others := [n for n in facts.ids if not 0 <= n < classes and n not in IGNORED]):
        text = f"{file} has {_listed(others)}, but the classes are 0 to {classes - 1}, and 255 is for none"
        facts.problems.append(("unknown id", text))


def instance_extents(file: str, header: Header, facts: Facts) -> Mapping[int, Extent] | None:
    """The box around each id's pixels, unless the file is faulty."""
    try:
        return _extents_in(file, header, True)
    except _Fault as fault:
        facts.problems.append(fault.args)
        return None


def _listed(ids: list[int]) -> str:
    more = f" and {len(ids) - _MOST_NAMED} more" * (len(ids) > _MOST_NAMED)
    return f"the id{'s' * (len(ids) > 1)} {', '.join(map(str, ids[:_MOST_NAMED]))}{more}"


def _extents_in(name: str, header: Header, measures: bool) -> dict[int, Extent]:
    """Unless it `measures`, only the keys mean anything."""
    try:
        with closing(Encoded(name)) as file:
            source = PillowImage(file)
            if _is_lossy(source):
                raise _Fault(
                    "lossy mask", f"{name} is compressed as JPEG, which changes ids. Export it as PNG."
                )
        with current().scratch(0, source.unseen_bytes() + _BYTES_A_PIXEL * source.height * source.width):
            ids = MaskFile(name).read()
            _require_fitting(name, ids, header)
            found = map(int, np.unique(ids))
            return {number: _around(ids == number) if measures else (0, 0, 0, 0) for number in found}
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        raise _Fault("missing mask", f"there is no file {name}") from None
    except (OSError, ValueError) as error:
        if paths.is_storage_fault(name, error):
            raise
        raise _Fault(
            "colour mask" if "has colours" in str(error) else "unreadable mask", str(error)
        ) from None


def _is_lossy(source: PillowImage) -> bool:
    if source.format != "TIFF":
        return source.format in ("JPEG", "MPO")
    with source.file.as_file() as stream, Image.open(stream) as tiff:
        return tiff.info.get("compression") in ("jpeg", "tiff_jpeg")


def _require_fitting(name: str, ids: NDArray[Any], header: Header) -> None:
    if ids.shape not in (header.stored, header.upright):
        height, width = header.upright
        raise _Fault(
            "mask size", f"{name} is {ids.shape[1]}x{ids.shape[0]}, but its image is {width}x{height}"
        )
    if ids.dtype.kind == "f" and not (np.isfinite(ids).all() and (ids == np.rint(ids)).all()):
        raise _Fault("unknown id", f"{name} holds values that are no whole numbers")


def _around(pixels: NDArray[np.bool_]) -> Extent:
    rows, columns = np.flatnonzero(pixels.any(axis=1)), np.flatnonzero(pixels.any(axis=0))
    return columns[0], rows[0], columns[-1] + 1, rows[-1] + 1
