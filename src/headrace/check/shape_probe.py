"""Whether a record's masks and key points go with its boxes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.check.mask_files import IGNORED, Extent, instance_extents
from headrace.check.probes import Facts
from headrace.vision.decode.formats import Header
from headrace.vision.targets.runs import counts_of, extent_of

# How far past its box each may reach, as a share of the box's longer side, and in pixels besides. A box is
# around what shows of a person, whose hidden joints may lie well outside it.
_MASK_SLACK, _POINT_SLACK, _SLACK_PIXELS = 0.25, 0.5, 4
# A mask must fill this much of its box's longer side.
_LEAST_SHARE = 0.1

Problem = tuple[str, str]


def check_masks(record: Mapping[str, Any], header: Header, facts: Facts) -> None:
    masks, in_file = record["masks"], None
    if masks and isinstance(masks[0], dict) and (file := masks[0].get("path")):
        if (in_file := instance_extents(file, header, facts)) is None:
            return
        if others := sorted(set(in_file) - {0, *IGNORED, *(mask["id"] for mask in masks)}):
            facts.problems.append(("stray mask", f"{file} has the id {others[0]}, which no box has"))
    limits = np.tile(record["original_size"][::-1], 2)
    for number, (mask, box) in enumerate(zip(masks, record["boxes"], strict=True)):
        for kind, text in _mask_problems(mask, box, limits, in_file or {}):
            facts.box_problems.append((kind, number, f"an object in {record['path']}: {text}"))


def check_key_points(record: Mapping[str, Any], facts: Facts) -> None:
    for number, (points, box) in enumerate(zip(record["keypoints"], record["boxes"], strict=True)):
        beyond = np.maximum(box[:2] - points[:, :2], points[:, :2] - box[2:]).max(axis=1)
        if len(far := np.flatnonzero((beyond > _slack(box, _POINT_SLACK)) & (points[:, 2] > 0))):
            others = f", as are {len(far) - 1} more" * (len(far) > 1)
            text = f"point {far[0]} at {_numbers(points[far[0], :2])} is far outside its box {_numbers(box)}"
            facts.box_problems.append(("outside key point", number, f"in {record['path']}, {text}{others}"))


def _mask_problems(
    mask: Any, box: NDArray[Any], limits: NDArray[Any], in_file: Mapping[int, Extent]
) -> Iterator[Problem]:
    extent: Extent | None
    if isinstance(mask, list):
        if not mask:
            return  # the source has said so
        outlines = [polygon.reshape(-1, 2) for polygon in mask]
        if any(map(_is_a_line, outlines)):
            yield "degenerate polygon", "a polygon's points lie on one line"
        corners = np.concatenate(outlines)
        extent = (*corners.min(axis=0), *corners.max(axis=0))
    elif "path" in mask:
        extent = in_file.get(mask["id"])
    else:
        extent = extent_of(counts_of(mask["counts"]), mask["size"][0])
    if extent is None:
        where = f"{mask['path']} lacks its id {mask['id']}" if "path" in mask else "its mask has no pixels"
        yield "empty mask", where
        return
    # The box was clipped to the image.
    seen = np.clip(extent, 0, limits if limits.all() else np.inf)
    is_outside = max(*(box[:2] - seen[:2]), *(seen[2:] - box[2:])) > _slack(box, _MASK_SLACK)
    is_speck = max(seen[2:] - seen[:2]) + _SLACK_PIXELS < _LEAST_SHARE * max(box[2:] - box[:2])
    if is_outside or is_speck:
        yield "misplaced mask", f"its mask spans {_numbers(extent)}, but its box is {_numbers(box)}"


def _is_a_line(points: NDArray[Any]) -> bool:
    """Its area would not tell, since the halves of a bow tie cancel."""
    offsets = points - points[0]
    x, y = offsets[np.abs(offsets).sum(axis=1).argmax()]
    return bool(np.abs(offsets[:, 0] * y - offsets[:, 1] * x).max() < 1e-6)


def _slack(box: NDArray[Any], share: float) -> float:
    return share * float(max(box[2:] - box[:2])) + _SLACK_PIXELS


def _numbers(values: Any) -> str:
    return ", ".join(f"{round(float(value), 1):g}" for value in values)
