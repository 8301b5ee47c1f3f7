"""Images with their boxes, held in arrays."""

from __future__ import annotations

import os
from array import array
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.collate.box_fields import TEXTS
from headrace.core.errors import printable
from headrace.io import paths
from headrace.sources.detection.shapes import Shapes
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
        # Turned images whose boxes are on the stored pixels, although their size cannot show it.
        self.on_stored_pixels: set[int] = set()
        # For lists in which an image has several lines: pairs of a record and one of its lines.
        self.more_lines = array("I")
        self.listed: dict[str, int] = {}
        # Lines of the list that gave no record, because of a fault in another file.
        self.failed_lines: list[int] = []
        self.box_starts: NDArray[np.int64] = np.zeros(1, np.int64)
        self.box_fields: dict[str, NDArray[Any]] = {}
        self.box_texts: Strings | None = None
        self.shapes: Shapes | None = None
        # How many ids `mask` may have, with the background's. 0 if that is unknown.
        self.mask_classes = 0
        # Which of "masks" and "keypoints" the files have, whether or not they were asked for.
        self.offers: set[str] = set()

    def __getitem__(self, index: int) -> dict[str, Any]:
        path, own = self.path_of(index), slice(self.box_starts[index], self.box_starts[index + 1])
        record: dict[str, Any] = {
            "path": path,
            "image_id": self.ids[index] if self.ids else os.path.splitext(paths.basename(path))[0],
            "original_size": np.array(self.sizes[2 * index : 2 * index + 2]),
            **{name: values[own].copy() for name, values in self.box_fields.items()},
        }
        if self.box_texts is not None:
            record[TEXTS] = [self.box_texts[box] for box in range(own.start, own.stop)]
        if self.shapes is not None:
            record |= self.shapes.fields(index, own, (self.sizes[2 * index], self.sizes[2 * index + 1]))
        if self.upright or index in self.on_stored_pixels:
            record["upright_boxes"] = self.upright
        return record

    def add_image(
        self, path: str, line: int = 0, size: tuple[int, int] = (0, 0), annotation: str = ""
    ) -> int:
        self.add_path(path, line)
        self.sizes.extend(size)
        if annotation:
            self.annotation_files.append(annotation)
        return len(self) - 1

    def listed_image(self, path: str, line: int, size: tuple[int, int] = (0, 0)) -> int:
        """For a list, whose earlier lines may have named it."""
        if (path := path.replace("\\", "/")) not in self.listed:
            self.listed[path] = self.add_image(path, line, size)
        self.more_lines.extend((self.listed[path], line))
        return self.listed[path]

    def annotation_of(self, index: int) -> str:
        """The file that gives its boxes."""
        return self.annotation_files[index] if self.annotation_files else self.place_of(index)[0]

    def describe_record(self, index: int) -> str:
        if self.annotation_files and not self.list_file:
            return printable(f"{self.annotation_files[index]} ({self.path_of(index)})")
        return super().describe_record(index)
