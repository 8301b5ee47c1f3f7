"""Whether a record's boxes lie on its file's stored pixels or on the upright image."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace.core.errors import printable
from headrace.core.tensors import as_numpy

Size = tuple[int, int]

# How far past an edge a box may reach, as a share of the side and in pixels, and still belong to the image.
_SLACK, _SLACK_PIXELS = 0.05, 2


class WrongSize(ValueError):
    """An annotation states another size than its image has."""


class UnknownFrame(ValueError):
    """Nothing says whether the boxes of a turned photo were drawn before or after it was turned."""


def boxes_are_upright(
    record: Mapping[str, Any], stored: Size, orientation: int, said: bool | None = None
) -> bool:
    """`stored` is the file's height and width, and `said` is `Load`'s `upright_boxes`."""
    mask, upright = record.get("mask"), stored[::-1] if orientation > 4 else stored
    others = [name for name in ("masks", "keypoints") if record.get(name) is not None and len(record[name])]
    others += ["mask"] * hasattr(mask, "is_upright")
    if "boxes" not in record and not others:
        return True
    stated = _stated_size(record)
    if stated not in (None, stored, upright):
        raise _wrong_size(record, upright, stated)
    if orientation == 1:
        return True
    known = record.get("upright_boxes")
    if known is None and stated and stored != upright:
        known = stated == upright
    if known is None and mask is not None and "mask" in others and (mask.is_upright or stored != upright):
        known = mask.is_upright or mask.size == upright
    if not (others or len(record["boxes"])):
        return bool(said or known)
    if known is not None and said not in (None, known):
        raise UnknownFrame(
            f"Load has upright_boxes={said}, but the record of {_name(record)} has its boxes on the "
            f"{'upright image' if known else 'stored pixels'}. Pass upright_boxes= to the source, which "
            "clips them, or set that field in a record of your own."
        )
    if known is not None or said is not None:
        return bool(said or known)
    if (fits_upright := _fit(record, upright)) == _fit(record, stored):
        raise UnknownFrame(
            f"{_name(record)} is stored turned or mirrored (EXIF rotation), and its "
            f"{(others or ['boxes'])[0]} may belong to either view. Pass upright_boxes=True if they were "
            "drawn on the upright image, or False if on the stored pixels: to the source or, for records of "
            "your own, to Load."
        )
    return fits_upright


def _stated_size(record: Mapping[str, Any]) -> Size | None:
    """Pixels that are in the record were decoded, and perhaps resized, by someone else."""
    if "original_size" not in record or "image" in record or "to_original" in record:
        return None
    height, width = map(int, record["original_size"])
    return (height, width) if min(height, width) > 0 else None


def _wrong_size(record: Mapping[str, Any], size: Size, stated: Size) -> WrongSize:
    problem = f"{_name(record)} is {size[1]}x{size[0]}, but its annotation says {stated[1]}x{stated[0]}."
    if stated == size[::-1]:
        problem += " It may have been turned, or have lost its EXIF rotation, since it was annotated."
        choices = 'wrong_size="ignore"'
    else:
        choices = 'wrong_size="scale" if the boxes are measured in the stated size, or "ignore"'
    return WrongSize(f"{problem} Pass the source {choices} if the boxes are in the image's own pixels.")


def _fit(record: Mapping[str, Any], size: Size) -> bool:
    limits = np.multiply(size[::-1], 1 + _SLACK) + _SLACK_PIXELS
    return "boxes" not in record or bool((as_numpy(record["boxes"]).reshape(-1, 4)[:, 2:] <= limits).all())


def _name(record: Mapping[str, Any]) -> str:
    return printable(record.get("path", "the image"))
