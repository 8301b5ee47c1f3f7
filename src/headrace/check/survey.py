"""Runs the probes over a set, and finds what shows only across records."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from headrace.check.kinds import ERRORS
from headrace.check.mask_files import IGNORED
from headrace.check.probes import Facts, Probe, examine
from headrace.check.sets import OpenedSet
from headrace.check.table_records import TableRecords
from headrace.core.sizes import MiB
from headrace.loader import Loader
from headrace.parsing.findings import Finding
from headrace.sources.detection.records import DetectionRecords
from headrace.sources.records import ImageRecords, MaskRecords
from headrace.sources.speech.records import SpeechRecords

_IMBALANCE = 10
_PER_TASK = 32
# Batches in a loader at once, when it keeps ahead of the training loop.
_BATCHES_HELD = 3


class Survey:
    def __init__(self, opened: OpenedSet) -> None:
        self.opened = opened
        self.records = records = opened.records
        self.is_speech = isinstance(records, SpeechRecords) or (
            isinstance(records, TableRecords) and records.is_speech
        )
        self.findings = list(opened.findings)
        self.measures = np.zeros((len(records), 2), np.int64)
        self._digests = np.zeros(len(records), np.uint64)
        self._most_scratch = self._workers = 0
        # In how many masks each class id occurs.
        self._ids = Counter[int]()

    def run(
        self, probe: Probe, memory: str | None, workers: int | None, advance: Callable[[int], None]
    ) -> None:
        pipeline = self.opened.pipeline.map(partial(examine, probe)).batch(_PER_TASK, collate=list)
        with Loader(pipeline, memory=memory, workers=workers, executor="threads", world_size=1) as loader:
            for index, facts in enumerate(itertools.chain.from_iterable(loader)):
                self.measures[index], self._digests[index] = facts.measures, facts.digest
                if isinstance(self.records, TableRecords):
                    self._note_row(self.records, index, facts)
                self._most_scratch = max(self._most_scratch, facts.scratch)
                for kind, text in facts.problems:
                    self._add(kind, index, text)
                for kind, box, text in facts.box_problems:
                    self._add_of_box(kind, index, box, text)
                self._ids.update(facts.ids)
                advance(1)
            self._workers = max(loader.stats().workers, 1)
        self._find_duplicates()
        self._find_uneven_labels()
        self._find_binary_masks()
        self._find_mixed_rates()

    def find_overlap(self, earlier: Survey) -> None:
        known, places = np.unique(earlier._digests, return_index=True)
        for index in np.flatnonzero(np.isin(self._digests, known) & (self._digests != 0)).tolist():
            other = int(places[np.searchsorted(known, self._digests[index])])
            same = f"{earlier.records.describe_record(other)} in {earlier.opened.name}"
            self._add("overlap", index, f"{self.records.path_of(index)} is the same as {same}")

    def compare_classes(self, earlier: Survey) -> None:
        if self.has_free_text and earlier.has_free_text:
            return
        for label, (own, other) in enumerate(
            zip(self.records.classes, earlier.records.classes, strict=False)
        ):
            if own != other:
                text = f"label {label} is {own!r}, but {other!r} in {earlier.opened.name}"
                advice = "Give both the same classes."
                self.findings.append(Finding("class mismatch", self.opened.name, 0, f"{text}. {advice}"))
                return

    @property
    def has_free_text(self) -> bool:
        """Whether the labels are mostly unique texts, and so no classes."""
        records = self.records
        is_named = isinstance(records, ImageRecords) and bool(records.texts)
        return is_named and 2 * len(records.classes) > len(records)

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.kind in ERRORS]

    @property
    def readable(self) -> NDArray[np.bool_]:
        return self.measures[:, 0] > 0

    def class_counts(self) -> dict[str, int]:
        """Samples, boxes or masks by class. A list whose labels are mostly unique texts has none."""
        found, counts = np.unique(self._labels(), return_counts=True)
        names = self.records.classes
        by_label = dict.fromkeys(range(len(names)), 0) | dict(
            zip(found.tolist(), counts.tolist(), strict=True)
        )
        return {names[n] if names else str(n): count for n, count in by_label.items()} if len(found) else {}

    def suggested_budget(self, batch_size: int, side: int) -> int:
        """For float32 images of that side, or for the longest clips with features as large again."""
        longest = int(self.measures[:, 0].max())
        sample = 2 * 2 * 4 * longest if self.is_speech else 3 * 4 * side * side  # padding copies a batch
        needed = _BATCHES_HELD * batch_size * sample + 2 * self._workers * self._most_scratch
        return max(-(-needed // (32 * MiB)), 1) * 32 * MiB

    def _labels(self) -> NDArray[np.int64]:
        records = self.records
        if isinstance(records, DetectionRecords):
            return records.box_fields["labels"]
        if isinstance(records, MaskRecords):
            count = len(records.classes)
            ids = [n for n in self._ids if n >= 0 and (n < count if count else n not in IGNORED)]
            return np.repeat(np.array(ids, np.int64), [self._ids[number] for number in ids])
        if isinstance(records, TableRecords):
            return np.array([n for n in records.labels if _is_class(n, records.classes)], np.int64)
        labels = records.labels if isinstance(records, ImageRecords) and not self.has_free_text else ()
        return np.array(labels, np.int64)

    def _note_row(self, records: TableRecords, index: int, facts: Facts) -> None:
        records.note(facts.path, label := facts.label)
        # `datasets` gives -1 to the rows of a split that has no labels.
        if records.classes and label != -1 and not _is_class(label, records.classes):
            self._add(
                "bad record", index, f"its label, {label}, is none of the {len(records.classes)} classes"
            )

    def _are_labelled_alike(self, one: int, other: int) -> bool:
        if isinstance(records := self.records, TableRecords):
            return bool(np.array_equal(records.labels[one], records.labels[other]))
        return all(records[one].get(name) == records[other].get(name) for name in ("label", "text"))

    def _add(self, kind: str, index: int, text: str) -> None:
        records = self.records
        place = records.place_of(index)
        if isinstance(records, DetectionRecords) and kind == "wrong size" and records.annotation_files:
            place = records.annotation_of(index), 0
        self.findings.append(Finding(kind, *place, text, index))

    def _add_of_box(self, kind: str, index: int, box: int, text: str) -> None:
        records = self.records
        assert isinstance(records, DetectionRecords) and records.shapes is not None
        line = int(records.shapes.lines[records.box_starts[index] + box])
        self.findings.append(Finding(kind, records.annotation_of(index), line, text, index))

    def _find_binary_masks(self) -> None:
        if 255 in self._ids and set(self._ids) <= {0, 255}:
            text = "its masks hold only 0 and 255. If 255 is the object, make it 1 in the files or in a map."
            self.findings.append(Finding("binary masks", self.records.list_file or self.opened.name, 0, text))

    def _find_duplicates(self) -> None:
        _, first, which = np.unique(self._digests, return_index=True, return_inverse=True)
        records, originals = self.records, first[which]
        for index in np.flatnonzero((originals != np.arange(len(which))) & self.readable).tolist():
            original = int(originals[index])
            text = f"{records.path_of(index)} is the same as {records.describe_record(original)}"
            differs = not self._are_labelled_alike(index, original)
            self._add("duplicate", index, text + ", but is labelled otherwise" * differs)

    def _find_uneven_labels(self) -> None:
        counts, file = self.class_counts(), self.records.list_file or self.opened.name
        if not counts:
            return
        if self.records.classes:
            unused = [repr(name) for name, count in counts.items() if not count]
        else:
            unused = list(_gaps(sorted(map(int, counts))))
        if unused:
            text = f"nothing is labelled {', '.join(unused[:20])}" + f" or {len(unused) - 20} more" * (
                len(unused) > 20
            )
            self.findings.append(Finding("label gap", file, 0, text))
        (least, rare), *_, (most, common) = sorted(
            [(count, name) for name, count in counts.items() if count] * 2
        )
        # The background is in nearly every mask.
        if most >= _IMBALANCE * least and not isinstance(self.records, MaskRecords):
            text = f"class {common!r} occurs {most:,} times, and {rare!r} {least:,}"
            self.findings.append(Finding("class imbalance", file, 0, text))

    def _find_mixed_rates(self) -> None:
        rates = self.measures[:, 1]
        if self.is_speech and rates.any():
            found, counts = np.unique(rates[self.readable], return_counts=True)
            usual = found[counts.argmax()]
            for index in np.flatnonzero(self.readable & (rates != usual)).tolist():
                text = f"{self.records.path_of(index)} is at {rates[index]} Hz, and most are at {usual}"
                self._add("mixed sample rates", index, text)


def _is_class(label: object, classes: Sequence[str]) -> bool:
    return isinstance(label, int) and label >= 0 and (label < len(classes) or not classes)


def _gaps(labels: Sequence[int]) -> Iterator[str]:
    for before, after in itertools.pairwise([-1, *(label for label in labels if label >= 0)]):
        if after - before > 1:
            yield str(before + 1) if after - before == 2 else f"{before + 1} to {after - 1}"
