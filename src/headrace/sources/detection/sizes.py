"""The sizes that boxes are measured against, which an EXIF rotation makes a choice."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from headrace.files import paths
from headrace.sources.detection.records import DetectionRecords
from headrace.sources.folders import for_each

Size = tuple[int, int]


class Sizes:
    """Heights and widths. `written` is the records' own: the annotation's, or else the stored one."""

    def __init__(self, records: DetectionRecords) -> None:
        self._records = records
        self.written = np.frombuffer(records.sizes, np.int64).reshape(-1, 2)
        self.stored, self.upright = self.written.copy(), self.written.copy()
        self.unknown = self.written.min(axis=1) <= 0
        self._seen = np.zeros(len(records), bool)
        # Images with a rotation that the annotation's size does not account for.
        self.turned = 0
        self.unreadable: list[int] = []

    def read_headers(self, wanted: NDArray[np.bool_] | bool) -> None:
        from headrace.vision.formats import read_header  # not before it is needed: Pillow is slow to import

        def header_of(index: int) -> tuple[Size, Size, int] | None:
            path = self._records.path_of(index)
            try:
                return read_header(path)[:3]
            except (OSError, ValueError) as error:
                if paths.is_storage_fault(path, error):
                    raise
                return None  # the loader reports it, at its place

        indices = np.flatnonzero(~self._seen & wanted).tolist()
        self._seen[indices] = True
        headers = for_each(header_of, indices, self._records.is_remote())
        for index, header in zip(indices, headers, strict=True):
            stored, upright, orientation = header or ((0, 0), (0, 0), 1)
            self.unreadable += [] if header else [index]
            if self.unknown[index]:
                self.written[index] = stored
            if (written := tuple(self.written[index].tolist())) in (stored, upright):
                self.stored[index], self.upright[index] = stored, upright
                self.turned += orientation > 1 and written == stored
