"""Gathers boxes as a source reads them, then checks them all against their images."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from headrace.core.errors import one_of
from headrace.parsing import findings
from headrace.parsing.findings import BadInput, Finding
from headrace.pipeline import Pipeline
from headrace.sources.detection.forms import (
    CLIPPED,
    EMPTY,
    FRACTIONS,
    OUTSIDE,
    REVERSED,
    Angles,
    Form,
    judge,
    likely_form,
)
from headrace.sources.detection.records import DetectionRecords
from headrace.sources.detection.shape_faults import Boxes, are_sound
from headrace.sources.detection.shapes import Shapes
from headrace.sources.detection.sizes import Sizes, WrongSize
from headrace.sources.records import Strings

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


@dataclass(frozen=True)
class Options:
    """The arguments that the sources share."""

    bad_boxes: BadBoxes = "raise"
    upright_boxes: bool | None = None
    wrong_size: WrongSize = "raise"
    angles: Angles = None
    masks: bool = False
    keypoints: bool = False

    def __post_init__(self) -> None:
        one_of("bad_boxes", self.bad_boxes, ("raise", "drop", "clip"))
        one_of("wrong_size", self.wrong_size, ("raise", "scale", "ignore"))
        if self.angles is not None:
            one_of("angles", self.angles, ("degrees", "radians", "ignore"))
        if self.upright_boxes not in (True, False, None):
            raise ValueError(f"upright_boxes must be True, False or None, not {self.upright_boxes!r}")


class Collector:
    def __init__(
        self, records: DetectionRecords, form: Form, options: Options, more_flags: Sequence[str] = ()
    ) -> None:
        self.records = records
        self.options = options
        self.owners, self.labels = array("q"), array("q")
        self.shapes = Shapes(options.masks, options.keypoints)
        # The boxes' numbers as read, once some are forgotten.
        self._remembered: NDArray[np.int64] | None = None
        self._form = form
        self._degrees = array("d")
        self._texts: Strings | None = None
        self._flag_names = ("crowd", "difficult", *more_flags)
        self._numbers, self.lines, self._flags = array("d"), array("I"), array("B")
        # Whether to read every image's header, even if the annotations state their sizes.
        self.reads_headers = False
        # How the user says that the boxes are in another form, if there is a way.
        self.remedy: Callable[[Form], str] = lambda _: ""

    def keep_texts(self) -> Strings:
        """To be given one for each box."""
        self._texts = Strings()
        return self._texts

    def add(
        self,
        image: int,
        numbers: Sequence[float],
        label: int,
        line: int,
        flags: Sequence[int] = (0, 0),
        degrees: float = 0,
    ) -> None:
        """`degrees` turns it about its centre."""
        self._degrees.append(degrees)
        self.owners.append(image)
        self._numbers.extend(numbers)
        self.labels.append(label)
        self.lines.append(line)
        self._flags.extend(flags)

    def forget_unresolved(self) -> None:
        """Leave out the boxes whose owner or label is negative."""
        known = (np.frombuffer(self.owners, np.int64) >= 0) & (np.frombuffer(self.labels, np.int64) >= 0)
        if not known.all():
            self._remembered = np.flatnonzero(known)
            for column in (self.owners, self.labels, self._numbers, self._degrees, self.lines, self._flags):
                column[:] = array(column.typecode, np.array(column).reshape(len(known), -1)[known].tobytes())

    def finish(self, name: str) -> Pipeline:
        """`name` is the set's, for messages."""
        records = self.records
        if not records:
            raise findings.bad_input(name, 0, "lists no images")
        self._numbers_of = np.frombuffer(self._numbers).reshape(-1, 4)
        self._owners_of = np.frombuffer(self.owners, np.int64)
        self._degrees_of = np.frombuffer(self._degrees)
        records.listed.clear()
        measured = self._measure(name)
        corners, verdicts = self._judge(sizes := measured.of_boxes(measured.written))
        if (scaled := measured.scaled[self._owners_of]).any():
            owners = self._owners_of[scaled]
            corners[scaled] *= (measured.written[owners] / measured.stated[owners])[:, [1, 0, 1, 0]]
        if self.options.bad_boxes == "clip":
            has_area = (corners[:, 2:] > corners[:, :2]).all(axis=1)
            verdicts = np.where(verdicts == OUTSIDE, np.where(has_area, CLIPPED, EMPTY), verdicts)
        self._report(name, sizes, verdicts)
        kept = np.flatnonzero(verdicts <= CLIPPED)
        if self.shapes:
            kept = self._keep_shapes(name, kept, measured)
        kept = self._by_image(kept)
        records.box_starts = np.searchsorted(self._owners_of[kept], np.arange(len(records) + 1)).astype(
            np.int64
        )
        flags = np.frombuffer(self._flags, np.uint8).reshape(-1, len(self._flag_names))[kept]
        records.box_fields = {"boxes": corners[kept], "labels": np.frombuffer(self.labels, np.int64)[kept]}
        for column, flag in enumerate(self._flag_names):
            is_boolean = flag in ("crowd", "difficult", "invalid")
            records.box_fields[flag] = flags[:, column].astype(bool if is_boolean else np.uint8)
        if self._texts is not None:
            records.box_texts = Strings()
            for box in kept.tolist():
                records.box_texts.append(self._texts[box])
        return Pipeline(records)

    def _by_image(self, boxes: NDArray[np.int64]) -> NDArray[np.int64]:
        return boxes[np.argsort(self._owners_of[boxes], kind="stable")]

    def _keep_shapes(self, name: str, kept: NDArray[np.int64], sizes: Sizes) -> NDArray[np.int64]:
        """Gives the records the masks and key points of these boxes, and returns those that have no fault."""
        shapes, lines = self.shapes, np.array(self.lines, np.uint32)
        numbers = np.arange(len(lines)) if self._remembered is None else self._remembered
        boxes = Boxes(numbers[kept], self._owners_of[kept], lines[kept])
        kept = kept[are_sound(name, self.records, shapes, boxes, sizes, self.options.bad_boxes == "drop")]
        order = self._by_image(kept)
        shapes.numbers, shapes.lines = numbers[order].astype(np.uint32), lines[order]
        scales = np.maximum(sizes.written, 1.0) if self._form.normalized else np.ones(sizes.written.shape)
        scales[sizes.scaled] = sizes.written[sizes.scaled] / sizes.stated[sizes.scaled]
        shapes.scales, self.records.shapes = scales[:, ::-1].copy(), shapes
        return kept

    def _judge(self, sizes: NDArray[np.int64]) -> tuple[NDArray[np.float32], NDArray[np.int8]]:
        count = len(self._numbers_of)
        corners, verdicts = np.empty((count, 4), np.float32), np.empty(count, np.int8)
        for start in range(0, count, _AT_ONCE):
            part = slice(start, start + _AT_ONCE)
            corners[part], verdicts[part] = judge(
                self._numbers_of[part], self._degrees_of[part], sizes[self._owners_of[part]], self._form
            )
        return corners, verdicts

    def _are_bad(self, sizes: Sizes, of_images: NDArray[np.int64]) -> NDArray[np.bool_]:
        return self._judge(sizes.of_boxes(of_images))[1] > EMPTY

    def _measure(self, name: str) -> Sizes:
        """Headers are read where a size is lacking, and where the image's own may explain bad boxes."""
        records, upright = self.records, self.options.upright_boxes
        sizes = Sizes(records, self.options.wrong_size)
        wanted = sizes.unstated | (
            self.reads_headers or upright is not None or self.options.wrong_size != "raise"
        )
        if not wanted.all():
            suspects = self._owners_of[self._are_bad(sizes, sizes.written)]
            wanted[suspects[:_MOST_SUSPECTS]] = True
            sizes.read_headers(wanted)
            wanted[suspects] |= sizes.wrong.any()
        sizes.read_headers(wanted)
        has_boxes = np.bincount(self._owners_of, minlength=len(records)) > 0
        if upright is None and (sizes.turned & has_boxes).any():
            upright = self._frame_by_fit(sizes, has_boxes)
        elif upright is not None:
            sizes.written[:] = sizes.upright if upright else sizes.stored
        records.upright = bool(upright)
        if upright is False:
            is_even = (sizes.stored == sizes.upright).all(axis=1)
            records.on_stored_pixels = set(np.flatnonzero(sizes.turned & is_even & has_boxes).tolist())
        for found, fault in (
            (sizes.unreadable, "are missing or unreadable"),
            (np.flatnonzero(sizes.wrong).tolist(), "have another size than their annotations say"),
        ):
            if found:
                findings.warn(f"{name}: {len(found):,} image(s) {fault}, such as {records.path_of(found[0])}")
        return sizes

    def _frame_by_fit(self, sizes: Sizes, has_boxes: NDArray[np.bool_]) -> bool:
        """Whether the whole set was drawn upright. It refuses the photos that stay in doubt."""
        as_written, as_shown = self._are_bad(sizes, sizes.written), self._are_bad(sizes, sizes.upright)
        if (as_written & ~as_shown).any():
            sizes.read_headers(True)
            as_written, as_shown = self._are_bad(sizes, sizes.written), self._are_bad(sizes, sizes.upright)
        only_upright, only_stored = as_written & ~as_shown, as_shown & ~as_written
        # Where boxes fit neither, those that fit just one may be as faulty.
        neither = np.count_nonzero(as_written & as_shown)
        if only_upright.sum() > neither and not only_stored.any():
            sizes.written[:] = sizes.upright
            return True
        if only_stored.sum() <= neither or only_upright.any():
            doubtful = sizes.unstated | (sizes.stored == sizes.upright).all(axis=1)
            doubtful[self._owners_of[only_upright]] = True
            indices = np.flatnonzero(doubtful & sizes.turned & has_boxes).tolist()
            for index in indices:
                findings.refuse(self._unknown_frame(index, len(indices)))
        return False

    def _unknown_frame(self, index: int, count: int) -> BadInput:
        records = self.records
        others = f", as may those of {count - 1:,} more" * (count > 1 and not findings.is_collecting())
        text = (
            f"{records.path_of(index)} is stored turned or mirrored (EXIF rotation), and its boxes may "
            f"belong to either view{others}. Pass upright_boxes=True if they were drawn on the upright "
            "image, or False if on the stored pixels."
        )
        line = self.lines[self.owners.index(index)]
        return findings.bad_input(records.annotation_of(index), line, text).of_record(index)

    def _report(self, name: str, sizes: NDArray[np.int64], verdicts: NDArray[np.int8]) -> None:
        bad = np.flatnonzero(verdicts > EMPTY)
        advice = ""
        if len(bad) and (
            form := likely_form(self._numbers_of, self._degrees_of, sizes[self._owners_of], self._form)
        ):
            advice = f" The boxes look like {form}{self.remedy(form)}."
        if findings.is_collecting():
            for box in np.flatnonzero(verdicts).tolist():
                findings.remark(
                    self._finding(box, sizes, verdicts[box], advice * (verdicts[box] > EMPTY).item())
                )
        elif len(bad) and self.options.bad_boxes != "drop":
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
