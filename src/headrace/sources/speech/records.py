"""Utterances, held in arrays."""

from __future__ import annotations

from array import array
from collections.abc import Iterable
from typing import Any, NamedTuple

from headrace.io import paths
from headrace.parsing import findings
from headrace.pipeline import Pipeline
from headrace.sources.class_numbers import ClassNumbers
from headrace.sources.folders import for_each
from headrace.sources.records import Records, Strings


class Header(NamedTuple):
    rate: int
    channels: int
    seconds: float


class SpeechRecords(Records):
    def __init__(self, root: str, list_file: str | None = None) -> None:
        super().__init__(root, list_file)
        self.durations, self.offsets = array("d"), array("d")
        self.has_offsets = False
        # Each is empty, or has a value for every record.
        self.channels, self.labels = array("h"), array("q")
        # Each exists from the first record that has it.
        self.texts: dict[str, Strings] = {}

    def __getitem__(self, index: int) -> dict[str, Any]:
        record: dict[str, Any] = {"path": self.path_of(index)}
        record |= {name: values[index] for name, values in self.texts.items()}
        record["duration"] = self.durations[index]
        if self.has_offsets:
            record["offset"] = self.offsets[index]
        if self.channels:
            record["channel"] = self.channels[index]
        if self.labels:
            record["label"] = self.labels[index]
        return record

    def add(
        self, path: str, line: int, duration: float | None, offset: float | None, **texts: str | None
    ) -> None:
        for name, text in texts.items():
            if text is not None and name not in self.texts:
                self.texts[name] = Strings()
                for _ in range(len(self)):
                    self.texts[name].append("")
        for name, values in self.texts.items():
            values.append(texts.get(name) or "")
        self.add_path(path, line)
        self.durations.append(duration or -1)  # to NeMo, 0 is the rest of the file
        self.offsets.append(offset or 0)
        self.has_offsets = self.has_offsets or offset is not None

    def headers_of(self, indices: Iterable[int]) -> dict[str, Header | None]:
        """By path. A file that cannot be read is reported with the others."""
        files = list(dict.fromkeys(map(self.path_of, indices)))
        found = for_each(lambda number: _header_of(files[number]), range(len(files)), self.is_remote())
        return {file: None if isinstance(one, str) else one for file, one in zip(files, found, strict=True)}

    def finish(self, name: str, classes: tuple[str, ...] = ()) -> Pipeline:
        """Read the durations that the manifest lacks from the files' headers."""
        if not self:
            raise findings.bad_input(name, 0, "lists no audio")
        if classes:
            self._number(name, classes)
        unknown = [index for index, duration in enumerate(self.durations) if duration < 0]
        errors = []
        headers = for_each(lambda index: _header_of(self.path_of(index)), unknown, self.is_remote())
        for index, found in zip(unknown, headers, strict=True):
            if isinstance(found, Header):
                self.durations[index] = max(found.seconds - self.offsets[index], 0)
            else:
                self.durations[index] = 0  # the loader reports it, at its place
                errors.append(found)
        if len(errors) == len(self) and not findings.is_collecting():
            advice = " If the paths start elsewhere, pass root=." * ("No such file" in errors[0])
            raise findings.bad_input(
                *self.place_of(0), f"none of the audio can be read: {errors[0]}.{advice}"
            )
        if errors:
            findings.warn(f"{name}: {len(errors):,} file(s) cannot be read, and have duration 0: {errors[0]}")
        self.read_info = {"seconds": sum(self.durations), "unreadable_files": len(errors)}
        return Pipeline(self)

    def _number(self, name: str, classes: tuple[str, ...]) -> None:
        if "text" not in self.texts:
            raise findings.bad_input(name, 0, "has no texts or labels that classes= could number")
        self.classes, numbers = classes, ClassNumbers(classes)
        for index in range(len(self)):
            try:
                self.labels.append(numbers.of(self.texts["text"][index]))
            except ValueError as error:
                findings.refuse(findings.bad_input(*self.place_of(index), str(error)).of_record(index))
                self.labels.append(-1)


def _header_of(path: str) -> Header | str:
    """Or why it cannot be read."""
    from headrace.audio.files import Recording

    try:
        with Recording(path, header_only=True) as recording:
            return Header(recording.rate, recording.channels, recording.frames / recording.rate)
    except (OSError, ValueError) as error:
        if paths.is_storage_fault(path, error):
            raise
        return str(error)
