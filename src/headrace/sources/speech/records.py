"""Utterances, held in arrays."""

from __future__ import annotations

from array import array
from typing import Any

from headrace.files import paths
from headrace.plan.pipeline import Pipeline
from headrace.sources.folders import for_each
from headrace.sources.records import Records, Strings
from headrace.text import findings


class SpeechRecords(Records):
    def __init__(self, root: str, list_file: str | None = None) -> None:
        super().__init__(root, list_file)
        self.durations, self.offsets = array("d"), array("d")
        self.has_offsets = False
        # Each exists from the first record that has it.
        self.texts: dict[str, Strings] = {}

    def __getitem__(self, index: int) -> dict[str, Any]:
        record: dict[str, Any] = {"path": self.path_of(index)}
        record |= {name: values[index] for name, values in self.texts.items()}
        record["duration"] = self.durations[index]
        return record | {"offset": self.offsets[index]} if self.has_offsets else record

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
        self.durations.append(-1 if duration is None else duration)
        self.offsets.append(offset or 0)
        self.has_offsets = self.has_offsets or offset is not None

    def finish(self, name: str) -> Pipeline:
        """Read the durations that the manifest lacks from the files' headers."""
        if not self:
            raise findings.bad_input(name, 0, "lists no audio")
        unknown = [index for index, duration in enumerate(self.durations) if duration < 0]
        errors = []
        for index, found in zip(unknown, for_each(self._length_of, unknown, self.is_remote()), strict=True):
            if isinstance(found, float):
                self.durations[index] = max(found - self.offsets[index], 0)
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

    def _length_of(self, index: int) -> float | str:
        from headrace.audio.files import Recording

        path = self.path_of(index)
        try:
            with Recording(path, header_only=True) as recording:
                return recording.frames / recording.rate
        except (OSError, ValueError) as error:
            if paths.is_storage_fault(path, error):
                raise
            return str(error)
