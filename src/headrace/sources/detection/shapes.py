"""The masks and key points of a set's boxes. They are stored as read, and a record picks its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.sources.detection.instance_masks import InstanceMasks
from headrace.sources.detection.key_points import KeyPoints
from headrace.sources.records import Strings

_MALFORMED = KeyError, TypeError, ValueError, OverflowError


class Shapes:
    """Each of `masks` and `points` that is wanted must be given one entry for each box, in their order."""

    def __init__(self, masks: bool, keypoints: bool) -> None:
        for name, value in (("masks", masks), ("keypoints", keypoints)):
            if value not in (True, False):
                raise ValueError(f"{name} must be True or False, not {value!r}")
        self.masks = InstanceMasks() if masks else None
        self.points = KeyPoints() if keypoints else None
        # For each image, if the set has them: its file of class ids, and that of instance ids.
        self.class_files, self.instance_files = Strings(), Strings()
        # The kind of finding and its text, by a box's number as read.
        self.faults: dict[int, tuple[str, str]] = {}
        # For each box of the records, its number as read and its line.
        self.numbers: NDArray[np.uint32] = np.zeros(0, np.uint32)
        self.lines: NDArray[np.uint32] = np.zeros(0, np.uint32)
        # For each image, what turns x and y as written into its pixels.
        self.scales: NDArray[np.float64] = np.ones((0, 2))

    def __bool__(self) -> bool:
        return self.masks is not None or self.points is not None or bool(self.class_files)

    def add_mask(self, add: Callable[[InstanceMasks], None]) -> None:
        """A malformed one becomes its box's fault."""
        if self.masks is not None:
            number = len(self.masks)
            with self._noting(number, "bad mask", "mask is"):
                add(self.masks)
            if len(self.masks) == number:
                self.masks.add_polygons([])

    def add_points(self, add: Callable[[KeyPoints], None]) -> None:
        if self.points is not None:
            number = len(self.points)
            with self._noting(number, "bad key points", "key points are"):
                add(self.points)
            if len(self.points) == number:
                self.points.add([])

    def fields(self, index: int, boxes: slice, size: tuple[int, int]) -> dict[str, Any]:
        """Those of a record."""
        numbers, scale = self.numbers[boxes].tolist(), self.scales[index]
        fields: dict[str, Any] = {"mask": self.class_files[index]} if self.class_files else {}
        if self.masks is not None:
            file = self.instance_files[index] if self.instance_files else ""
            fields["masks"] = [self.masks.entry(number, scale, size, file) for number in numbers]
        if self.points is not None:
            fields["keypoints"] = self.points.of(numbers, scale)
            if self.points.flip_order:
                fields["flip_order"] = np.array(self.points.flip_order, np.int64)
        return fields

    @contextmanager
    def _noting(self, number: int, kind: str, what: str) -> Iterator[None]:
        try:
            yield
        except _MALFORMED as error:
            reason = f"it lacks {error}" if isinstance(error, KeyError) else error
            self.faults.setdefault(number, (kind, f"its {what} malformed: {reason}"))
