"""Gathers boxes as a source reads them, then checks them all against their images."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from headrace.core.errors import one_of
from headrace.plan.pipeline import Pipeline
from headrace.sources.detection.forms import (
    CLIPPED,
    EMPTY,
    FRACTIONS,
    OUTSIDE,
    REVERSED,
    Form,
    judge,
    likely_form,
)
from headrace.sources.detection.records import DetectionRecords
from headrace.sources.detection.sizes import Sizes
from headrace.text import findings
from headrace.text.findings import BadInput, Finding

BadBoxes = Literal["raise", "drop", "clip"]

_KINDS = {
    CLIPPED: ("clipped box", "reaches just past the edge of"),
    EMPTY: ("empty box", "has no area in"),
    OUTSIDE: ("outside box", "lies well outside"),
    REVERSED: ("reversed box", "ends before it starts, in"),
    FRACTIONS: ("tiny box", "is under a pixel in the corner of"),
}
_AT_ONCE = 1 << 17
_MOST_SUSPECTS = 1000


class Collector:
    def __init__(
        self, records: DetectionRecords, form: Form, bad_boxes: BadBoxes, more_flags: Sequence[str] = ()
    ) -> None:
        one_of("bad_boxes", bad_boxes, ("raise", "drop", "clip"))
        self.records = records
        self.owners, self.labels = array("q"), array("q")
        self._form = form
        self._bad_boxes = bad_boxes
        self._flag_names = ("crowd", "difficult", *more_flags)
        self._numbers, self.lines, self._flags = array("d"), array("I"), array("B")
        # How the user says that the boxes are in another form, if there is a way.
        self.remedy: Callable[[Form], str] = lambda _: ""

    def add(
        self, image: int, numbers: Sequence[float], label: int, line: int, flags: Sequence[int] = (0, 0)
    ) -> None:
        self.owners.append(image)
        self._numbers.extend(numbers)
        self.labels.append(label)
        self.lines.append(line)
        self._flags.extend(flags)

    def forget_unresolved(self) -> None:
        """Leave out the boxes whose owner or label is negative."""
        known = (np.frombuffer(self.owners, np.int64) >= 0) & (np.frombuffer(self.labels, np.int64) >= 0)
        if not known.all():
            for column in (self.owners, self.labels, self._numbers, self.lines, self._flags):
                column[:] = array(column.typecode, np.array(column).reshape(len(known), -1)[known].tobytes())

    def finish(self, name: str, upright: bool | None, every_header: bool = False) -> Pipeline:
        """`name` is the set's, for messages. `upright` is the source's `upright_boxes`."""
        if upright not in (True, False, None):
            raise ValueError(f"upright_boxes must be True, False or None, not {upright!r}")
        records = self.records
        if not records:
            raise findings.bad_input(name, 0, "lists no images")
        self._numbers_of = np.frombuffer(self._numbers).reshape(-1, 4)
        self._owners_of = np.frombuffer(self.owners, np.int64)
        sizes = self._image_sizes(name, upright, every_header)
        corners, verdicts = self._judge(sizes)
        if self._bad_boxes == "clip":
            has_area = (corners[:, 2:] > corners[:, :2]).all(axis=1)
            verdicts = np.where(verdicts == OUTSIDE, np.where(has_area, CLIPPED, EMPTY), verdicts)
        self._report(name, sizes, verdicts)
        kept = np.flatnonzero(verdicts <= CLIPPED)
        kept = kept[np.argsort(self._owners_of[kept], kind="stable")]
        records.box_starts = np.searchsorted(self._owners_of[kept], np.arange(len(records) + 1)).astype(
            np.int64
        )
        flags = np.frombuffer(self._flags, np.uint8).reshape(-1, len(self._flag_names))[kept]
        records.box_fields = {"boxes": corners[kept], "labels": np.frombuffer(self.labels, np.int64)[kept]}
        for column, flag in enumerate(self._flag_names):
            is_boolean = flag in ("crowd", "difficult", "invalid")
            records.box_fields[flag] = flags[:, column].astype(bool if is_boolean else np.uint8)
        return Pipeline(records)

    def _judge(self, sizes: NDArray[np.int64]) -> tuple[NDArray[np.float32], NDArray[np.int8]]:
        count = len(self._numbers_of)
        corners, verdicts = np.empty((count, 4), np.float32), np.empty(count, np.int8)
        for start in range(0, count, _AT_ONCE):
            part = slice(start, start + _AT_ONCE)
            corners[part], verdicts[part] = judge(
                self._numbers_of[part], sizes[self._owners_of[part]], self._form
            )
        return corners, verdicts

    def _image_sizes(self, name: str, upright: bool | None, every_header: bool) -> NDArray[np.int64]:
        """Headers are read where a size is lacking, and where a rotation may explain bad boxes."""
        sizes = Sizes(self.records)
        wanted = sizes.unknown | (every_header or upright is not None)
        if not wanted.all():
            wanted[self._owners_of[self._judge(sizes.written)[1] > EMPTY][:_MOST_SUSPECTS]] = True
        sizes.read_headers(wanted)
        if upright is None and sizes.turned:
            as_written, as_shown = (
                np.count_nonzero(self._judge(s)[1] > EMPTY) for s in (sizes.written, sizes.upright)
            )
            if as_shown < as_written:
                upright = True
                sizes.read_headers(True)
            elif as_shown == as_written:
                findings.warn(
                    f"{name}: {sizes.turned:,} image(s) have an EXIF rotation. Their boxes are taken as "
                    "drawn on the stored pixels. If they were drawn upright, pass upright_boxes=True to the "
                    "source."
                )
        if unread := sizes.unreadable:
            first = self.records.path_of(unread[0])
            findings.warn(f"{name}: {len(unread):,} image(s) are missing or unreadable, such as {first}")
        if upright is not None:
            sizes.written[:] = sizes.upright if upright else sizes.stored
        self.records.upright = bool(upright)
        return sizes.written

    def _report(self, name: str, sizes: NDArray[np.int64], verdicts: NDArray[np.int8]) -> None:
        bad = np.flatnonzero(verdicts > EMPTY)
        advice = ""
        if len(bad) and (form := likely_form(self._numbers_of, sizes[self._owners_of], self._form)):
            advice = f" The boxes look like {form}{self.remedy(form)}."
        if findings.is_collecting():
            for box in np.flatnonzero(verdicts).tolist():
                findings.remark(
                    self._finding(box, sizes, verdicts[box], advice * (verdicts[box] > EMPTY).item())
                )
        elif len(bad) and self._bad_boxes != "drop":
            advice += f' {len(bad):,} of {len(verdicts):,} boxes are bad; bad_boxes="drop" leaves them out'
            advice += ', and "clip" cuts them to the image.' if verdicts[bad[0]] == OUTSIDE else "."
            raise BadInput(self._finding(int(bad[0]), sizes, verdicts[bad[0]], advice))
        clipped, empty = (int(np.count_nonzero(verdicts == verdict)) for verdict in (CLIPPED, EMPTY))
        counts = {"clipped_boxes": clipped, "empty_boxes": empty, "bad_boxes": len(bad)}
        self.records.read_info |= {"boxes": len(verdicts) - empty - len(bad), **counts}
        said = zip(("clipped {:,}", "left out {:,} empty", "left out {:,} bad"), counts.values(), strict=True)
        if parts := [text.format(count) for text, count in said if count]:
            findings.warn(f"{name}: {' and '.join(parts)} of {len(verdicts):,} boxes.{advice}")

    def _finding(self, box: int, sizes: NDArray[np.int64], verdict: int, advice: str) -> Finding:
        records, image = self.records, int(self._owners_of[box])
        (kind, problem), (height, width) = _KINDS[verdict], sizes[image]
        numbers = ", ".join(f"{number:g}" for number in self._numbers_of[box])
        size = f" ({width}x{height})" if width else ""
        text = f"the box {numbers} (read as {self._form}) {problem} {records.paths[image]}{size}.{advice}"
        return Finding(kind, records.annotation_of(image), self.lines[box], text, image)
