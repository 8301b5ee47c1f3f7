"""The sizes that boxes are measured against, which an EXIF rotation or a wrong annotation makes a choice."""

from __future__ import annotations

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from headrace.io import paths
from headrace.sources.detection.records import DetectionRecords
from headrace.sources.folders import for_each

Size = tuple[int, int]
WrongSize = Literal["raise", "scale", "ignore"]


class Sizes:
    """Heights and widths. `written` is the records' own: the annotation's, or else the stored one."""

    def __init__(self, records: DetectionRecords, wrong_size: WrongSize) -> None:
        self._records = records
        self._wrong_size = wrong_size
        self.written = np.frombuffer(records.sizes, np.int64).reshape(-1, 2)
        self.stated, self.stored, self.upright = self.written.copy(), self.written.copy(), self.written.copy()
        # Images whose annotation has no size, or one that is passed over.
        self.unstated = self.written.min(axis=1) <= 0
        # The rest is known only of images whose headers were read. `Load` refuses the `wrong` ones.
        self._seen, self.turned, self.wrong, self.scaled = np.zeros((4, len(records)), bool)
        self.unreadable: list[int] = []

    def of_boxes(self, of_images: NDArray[np.int64]) -> NDArray[np.int64]:
        """The sizes that the annotations' numbers refer to, if the images have these. 0 if unknown."""
        return np.where(self.scaled[:, None], self.stated, of_images) * ~self.wrong[:, None]

    def read_headers(self, wanted: NDArray[np.bool_] | bool) -> None:
        from headrace.vision.decode.formats import (
            read_header,
        )  # not before it is needed: Pillow is slow to import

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
        for index, header in zip(
            indices, for_each(header_of, indices, self._records.is_remote()), strict=True
        ):
            if header:
                self._take(index, *header)
            else:
                self.unreadable.append(index)
                if self.unstated[index]:
                    self.written[index] = self.stored[index] = self.upright[index] = 0

    def _take(self, index: int, stored: Size, upright: Size, orientation: int) -> None:
        if not self.unstated[index] and (stated := tuple(self.stated[index].tolist())) not in (
            stored,
            upright,
        ):
            # Swapped sides tell of a turn, which no scaling undoes.
            self.scaled[index] = self._wrong_size == "scale" and stated != stored[::-1]
            if not self.scaled[index] and self._wrong_size != "ignore":
                self.wrong[index] = True
                return
            self.unstated[index] = True
        if self.unstated[index]:
            self.written[index] = stored
        self.stored[index], self.upright[index], self.turned[index] = stored, upright, orientation > 1
