"""Boxes, masks and key points on their way through the ops. Only boxes move before the end."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from headrace.collate.box_fields import DECLARATION, WEIGHTS, roles_in
from headrace.core.context import Context
from headrace.vision.render import matrices
from headrace.vision.render.geometry import View
from headrace.vision.render.kernels.types import Matrix
from headrace.vision.targets import boxes, keypoints, masks
from headrace.vision.targets.boxes import Corners
from headrace.vision.targets.frames import Size, boxes_are_upright
from headrace.vision.targets.placing import Placing

_SHAPES = "mask", "masks", "keypoints"


class Choices(NamedTuple):
    """`Load`'s arguments that concern annotations."""

    box_fields: Sequence[str] | None = None
    upright_boxes: bool | None = None
    flip_order: Sequence[int] | None = None
    # Whether boxes get the weight of their image in a blend.
    are_weighed: bool = False
    mask_fill: float | None = None


def has_targets(record: Mapping[str, Any]) -> bool:
    if "boxes" in record or "to_original" in record:
        return True
    if record.get("masks") is not None or record.get("keypoints") is not None:
        return True
    return "mask" in record and masks.is_semantic(record["mask"])


@dataclass(eq=False)
class _Part:
    """What came with one image."""

    record: dict[str, Any]
    # Those that have an entry for each box.
    fields: list[str]
    count: int
    placing: Placing = field(default_factory=Placing)
    weight: float = 1.0


class Annotations:
    def __init__(self, record: Mapping[str, Any], choices: Choices, context: Context) -> None:
        self._choices, self._context = choices, context
        own = {name: value for name, value in record.items() if value is not None or name not in _SHAPES}
        if choices.flip_order is not None:
            own["flip_order"] = np.array(choices.flip_order, np.int64)
        self.corners = boxes.corners_of(own.get("boxes", ()))
        fields = boxes.fields_to_follow(own, choices.box_fields, context) if "boxes" in own else []
        if masks.is_semantic(own.get("mask")):
            own["mask"] = masks.open_semantic(own["mask"])
        self._parts = [_Part(own, fields, len(self.corners))]
        # Which of all the parts' boxes each of `corners` is.
        self._kept: NDArray[Any] = np.arange(len(self.corners))

    def start(self, stored: Size, orientation: int) -> None:
        """Bring them into the upright image."""
        (part,), view = self._parts, View.of(*stored, orientation)
        is_upright = boxes_are_upright(part.record, stored, orientation, self._choices.upright_boxes)
        part.placing.size = height, width = view.size if is_upright else stored
        boxes.require_inside(self.corners, height, width, part.record, self._context)
        if "to_original" not in part.record and min(height, width) > 8:
            keypoints.require_pixels(part.record.get("keypoints"))
            masks.require_pixels(part.record.get("masks"))
        if not is_upright:
            if view.transposed:
                self.move(matrices.TRANSPOSED)
            for vertical, axis in ((True, view.y), (False, view.x)):
                if axis.flipped:
                    self.flip(vertical, axis.size)
        self.clip(*view.size)

    @staticmethod
    def joined(weighed: Sequence[tuple[Annotations | None, float]]) -> Annotations | None:
        """Of several images that are now on one canvas. The first is the sample's own."""
        if not (each := [annotations for annotations, _ in weighed if annotations]):
            return None
        if len(each) < len(weighed):
            raise ValueError("of the records that are put together, some have annotations and others none")
        if len({"boxes" in one._parts[0].record for one in each}) > 1:
            raise _lacking("boxes")
        whole, parts, kept = each[0], list[_Part](), []
        for one, (_, weight) in zip(each, weighed, strict=True):
            kept.append(one._kept + sum(part.count for part in parts))
            for part in one._parts:
                part.weight *= weight
                parts.append(part)
        whole.corners = np.concatenate([annotations.corners for annotations in each])
        whole._parts, whole._kept = parts, np.concatenate(kept)
        return whole

    def move(self, matrix: Matrix) -> None:
        for part in self._parts:
            part.placing.move(matrix)
        self.corners = boxes.moved(self.corners, matrix)

    def flip(self, vertical: bool, length: int) -> None:
        self.move((1, 0, 0, 0, -1, length) if vertical else (-1, 0, length, 0, 1, 0))

    def clip(self, height: int, width: int) -> None:
        for part in self._parts:
            part.placing.clip(height, width)
        if len(self.corners):
            corners = self.corners = np.minimum(np.maximum(self.corners, 0), (width, height, width, height))
            # Compared as they will be delivered, so that no sliver rounds to nothing.
            rounded = corners.astype(np.float32)
            if not (has_extent := rounded[:, 2:] > rounded[:, :2]).all():
                self.keep(has_extent[:, 0] & has_extent[:, 1])

    def keep(self, wanted: NDArray[np.bool_]) -> None:
        self.corners, self._kept = self.corners[wanted], self._kept[wanted]

    def since(self, earlier: tuple[Corners, NDArray[Any]]) -> Corners:
        """Where the boxes that are left were at a `snapshot`."""
        corners: Corners = earlier[0][np.searchsorted(earlier[1], self._kept)]
        return corners

    def snapshot(self) -> tuple[Corners, NDArray[Any]]:
        return self.corners, self._kept

    @property
    def is_empty(self) -> bool:
        """Whether nothing would be left behind if the pixels moved."""
        return not (len(self.corners) or any(self._has(name) for name in _SHAPES))

    def mask_bytes(self, size: Size) -> int:
        """A bound on what `fields` allocates."""
        count = (
            len(self.corners)
            if self._has("boxes")
            else sum(len(p.record.get("masks", ())) for p in self._parts)
        )
        made = count * self._has("masks") + 4 * self._has("mask")
        return made and made * size[0] * size[1] + max(
            masks.reading_bytes(part.record, part.placing.size) for part in self._parts
        )

    def fields(self, size: Size) -> dict[str, Any]:
        """What to set in the record, whose image has come out at `size`."""
        self.clip(*size)
        record, placing = self._parts[0].record, self._parts[0].placing
        back = matrices.inverse(placing.forward)
        result: dict[str, Any] = {"original_size": np.array(placing.size, np.int64)}
        if "to_original" in record:  # from an earlier Load
            back, result = matrices.then(back, tuple(np.ravel(record["to_original"]).tolist())), {}
        result["to_original"] = np.array(back, np.float32).reshape(2, 3)
        if self._choices.flip_order is not None:
            result["flip_order"] = record["flip_order"]
        return result | self._of_each_box(size) | self._of_the_whole(size)

    def _has(self, name: str) -> bool:
        values = [part.record.get(name) for part in self._parts]
        return any(isinstance(one, masks.Semantic) if name == "mask" else one is not None for one in values)

    def _of_each_box(self, size: Size) -> dict[str, Any]:
        result: dict[str, Any] = {}
        rows: list[Any] = [slice(None)] * len(self._parts)
        if self._has("boxes"):
            ends = list(accumulate(part.count for part in self._parts))
            cuts = [0, *np.searchsorted(self._kept, ends).tolist()]
            rows = [
                self._kept[cuts[n] : cuts[n + 1]] - (ends[n] - part.count)
                for n, part in enumerate(self._parts)
            ]
            result["boxes"] = self.corners.astype(np.float32)
            if self._choices.are_weighed:
                earlier = [
                    np.asarray(p.record.get(WEIGHTS, np.ones(p.count))) * p.weight for p in self._parts
                ]
                result[WEIGHTS] = np.concatenate(earlier)[self._kept].astype(np.float32)
            if self._has(DECLARATION):  # for a later Load, and for the batch
                result[DECLARATION] = dict(ChainMap(*(roles_in(part.record) for part in self._parts)))
        for name in dict.fromkeys(name for part in self._parts for name in part.fields):
            if name not in _SHAPES and name not in result:
                each = [boxes.chosen(name, part.record[name], own) for part, own in self._with(name, rows)]
                result[name] = boxes.joined(each)
        if self._has("masks"):
            given = [(part.record["masks"], own, part.placing) for part, own in self._with("masks", rows)]
            result["masks"] = masks.instances(given, size)
        if self._has("keypoints"):
            result["keypoints"] = boxes.joined(
                [
                    keypoints.moved(
                        part.record["keypoints"], own, part.placing, part.record.get("flip_order")
                    )
                    for part, own in self._with("keypoints", rows)
                ]
            )
        return result

    def _with(self, name: str, rows: Sequence[Any]) -> list[tuple[_Part, Any]]:
        """Only an image whose list of boxes is empty may lack a field of the others'."""
        if any(name not in p.record and (p.count or "boxes" not in p.record) for p in self._parts):
            raise _lacking(name)
        return [(part, own) for part, own in zip(self._parts, rows, strict=True) if name in part.record]

    def _of_the_whole(self, size: Size) -> dict[str, Any]:
        if not self._has("mask"):
            return {}
        if self._choices.are_weighed:
            raise self._context.fatal(
                ValueError("Blend cannot mix two images' 'mask': a pixel has one class")
            )
        given: list[tuple[Any, Placing]] = [(part.record.get("mask"), part.placing) for part in self._parts]
        if not all(isinstance(mask, masks.Semantic) for mask, _ in given):
            raise _lacking("mask")
        return {"mask": masks.semantic(given, size, self._choices.mask_fill)}


def _lacking(name: str) -> KeyError:
    return KeyError(f"of the records that are put together, some have {name!r} and others not")
