"""Images with their boxes, held in arrays."""

from __future__ import annotations

import os
from array import array
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.errors import printable
from headrace.files import paths
from headrace.sources.records import Records, Strings


class DetectionRecords(Records):
    def __init__(self, root: str, list_file: str | None = None) -> None:
        super().__init__(root, list_file)
        # For formats with an annotation file for each image.
        self.annotation_files = Strings()
        # Without any, an image's id is its name less the suffix.
        self.ids: array[int] | Strings = Strings()
        # Height and width for each image; 0 where they are unknown.
        self.sizes = array("q")
        self.upright = False
        # For lists in which an image has several lines: pairs of a record and one of its lines.
        self.more_lines = array("I")
        # Lines of the list that gave no record, because of a fault in another file.
        self.failed_lines: list[int] = []
        self.box_starts: NDArray[np.int64] = np.zeros(1, np.int64)
        self.box_fields: dict[str, NDArray[Any]] = {}

    def __getitem__(self, index: int) -> dict[str, Any]:
        path, own = self.path_of(index), slice(self.box_starts[index], self.box_starts[index + 1])
        record = {
            "path": path,
            "image_id": self.ids[index] if self.ids else os.path.splitext(paths.basename(path))[0],
            "original_size": np.array(self.sizes[2 * index : 2 * index + 2]),
            **{name: values[own].copy() for name, values in self.box_fields.items()},
        }
        return record | {"upright_boxes": True} if self.upright else record

    def add_image(
        self, path: str, line: int = 0, size: tuple[int, int] = (0, 0), annotation: str = ""
    ) -> int:
        self.add_path(path, line)
        self.sizes.extend(size)
        if annotation:
            self.annotation_files.append(annotation)
        return len(self) - 1

    def annotation_of(self, index: int) -> str:
        """The file that gives its boxes."""
        return self.annotation_files[index] if self.annotation_files else self.place_of(index)[0]

    def describe_record(self, index: int) -> str:
        if self.annotation_files and not self.list_file:
            return printable(f"{self.annotation_files[index]} ({self.path_of(index)})")
        return super().describe_record(index)
