"""Boxes, masks and key points on their way through the ops. Only boxes move before the end."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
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


class Choices(NamedTuple):
    """`Load`'s arguments that concern annotations."""

    box_fields: Sequence[str] | None = None
    upright_boxes: bool | None = None
    flip_order: Sequence[int] | None = None
    # Whether boxes get the weight of their image in a blend.
    are_weighed: bool = False


def has_targets(record: Mapping[str, Any]) -> bool:
    if "boxes" in record or "to_original" in record or "masks" in record or "keypoints" in record:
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
        own, self._choices, self._context = dict(record), choices, context
        self.corners = boxes.corners_of(own.get("boxes", ()))
        fields = boxes.fields_to_follow(own, choices.box_fields, context) if "boxes" in own else []
        if masks.is_semantic(own.get("mask")):
            own["mask"] = masks.open_semantic(own["mask"])
        self._parts = [_Part(own, fields, len(self.corners))]
        # Which of all the parts' boxes each of `corners` is.
        self._kept: NDArray[Any] = np.arange(len(self.corners))

    def start(self, stored: Size, view: View) -> None:
        """Bring them into the upright image that `view` shows."""
        (part,) = self._parts
        # One orientation stands for all that swap the sides, and one for all that keep them.
        orientation = 6 if view.transposed else 3 if view.y.flipped or view.x.flipped else 1
        is_upright = boxes_are_upright(part.record, stored, orientation, self._choices.upright_boxes)
        part.placing.size = height, width = view.size if is_upright else stored
        boxes.require_inside(self.corners, height, width, part.record, self._context)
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
        return not (len(self.corners) or any(self._has(name) for name in ("mask", "masks", "keypoints")))

    def mask_bytes(self, size: Size) -> int:
        """A bound on what `fields` allocates."""
        count = (
            len(self.corners)
            if self._has("boxes")
            else sum(len(p.record.get("masks", ())) for p in self._parts)
        )
        made = count * self._has("masks") + 4 * self._has("mask")
        return made and made * size[0] * size[1] + 8 * max(
            p.placing.size[0] * p.placing.size[1] for p in self._parts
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
        return result | self._of_each_box(size) | self._of_the_whole(size)

    def _has(self, name: str) -> bool:
        value = self._parts[0].record.get(name)
        return isinstance(value, masks.Semantic) if name == "mask" else value is not None

    def _of_each_box(self, size: Size) -> dict[str, Any]:
        first, result = self._parts[0], dict[str, Any]()
        rows: list[Any] = [slice(None)] * len(self._parts)
        if "boxes" in first.record:
            ends = np.cumsum([part.count for part in self._parts]).tolist()
            cuts = [0, *np.searchsorted(self._kept, ends).tolist()]
            rows = [
                self._kept[cuts[n] : cuts[n + 1]] - (ends[n] - part.count)
                for n, part in enumerate(self._parts)
            ]
            result["boxes"] = self.corners.astype(np.float32)
            if self._choices.are_weighed:
                result[WEIGHTS] = np.repeat(
                    np.array([p.weight for p in self._parts], np.float32), np.diff(cuts)
                )
            if DECLARATION in first.record:  # for a later Load, and for the batch
                result[DECLARATION] = roles_in(first.record)
        chosen = list(zip(self._parts, rows, strict=True))
        for name in [name for name in first.fields if name not in ("masks", "keypoints", *result)]:
            result[name] = boxes.joined([boxes.chosen(name, _field(part, name), own) for part, own in chosen])
        if self._has("masks"):
            result["masks"] = masks.instances(
                [(_field(p, "masks"), own, p.placing) for p, own in chosen], size
            )
        if self._has("keypoints"):
            order = self._choices.flip_order
            result["keypoints"] = boxes.joined(
                [
                    keypoints.moved(_field(p, "keypoints"), own, p.placing, p.record.get("flip_order", order))
                    for p, own in chosen
                ]
            )
        return result

    def _of_the_whole(self, size: Size) -> dict[str, Any]:
        if not self._has("mask"):
            return {}
        if self._choices.are_weighed:
            raise self._context.fatal(
                ValueError("Blend cannot mix two images' 'mask': a pixel has one class")
            )
        return {"mask": masks.semantic([(_field(part, "mask"), part.placing) for part in self._parts], size)}


def _field(part: _Part, name: str) -> Any:
    if (value := part.record.get(name)) is None:
        raise KeyError(f"of the records that are put together, some have {name!r} and others not")
    return value
