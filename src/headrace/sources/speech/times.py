"""A manifest's times: their names, their units, and how they become seconds."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal

from headrace.core.errors import one_of
from headrace.parsing.cells import find_columns
from headrace.parsing.findings import bad_input, line_error
from headrace.parsing.numbers import as_number
from headrace.sources.speech.records import SpeechRecords

Unit = Literal["seconds", "ms", "samples"]

_UNITS = {"seconds": "s|secs?|seconds?|秒", "ms": "ms|msecs?|millis(econds?)?|毫秒", "samples": "samples?"}
_STEM = "(dur(ation)?|offset|start|begin|end|stop)(time)?(in)?"
_UNIT = f"(time)?((in)?({'|'.join(_UNITS.values())}|frames?|min(ute)?s?))?"
TIME_HEADINGS = {
    "duration": (f"dur(ation)?{_UNIT}|seconds",),
    "offset": (f"offset{_UNIT}", f"(start|begin){_UNIT}"),
    "end": (f"(end|stop){_UNIT}",),
}
# Segments that are mostly this many whole units long are hardly in seconds.
_LONG = 100


@lru_cache(64)
def time_keys(keys: tuple[str, ...]) -> dict[str, str]:
    return {name: keys[place] for name, place in find_columns(keys, TIME_HEADINGS).items()}


@lru_cache(64)
def _unit_in(heading: str) -> str:
    rest = re.sub(f"^{_STEM}", "", re.sub(r"[\W_]", "", heading.lower()))
    return next((unit for unit, pattern in _UNITS.items() if re.fullmatch(pattern, rest)), rest)


class Times:
    def __init__(self, records: SpeechRecords, unit: Unit | None) -> None:
        """`unit` is that of the starts and ends whose names state none."""
        if unit is not None:
            one_of("times", unit, tuple(_UNITS))
        self._records, self._file, self._unit = records, records.list_file or "", unit
        self._in_samples: dict[str, list[int]] = {"duration": [], "offset": []}
        self._segments = self._doubtful = 0

    def read(self, number: int, entry: Mapping[str, Any]) -> tuple[float | None, float | None]:
        """The next record's duration and offset. `entry["names"]` has what the file calls each time."""
        (duration, counted), (offset, offset_counted), (end, end_counted) = (
            self._time(number, entry, name) for name in TIME_HEADINGS
        )
        if end is not None:
            if offset and offset_counted != end_counted:
                raise bad_input(self._file, number, "only one of the start and the end is in samples")
            offset = offset or 0.0
            if end <= offset:
                raise bad_input(self._file, number, f"the segment ends at {end:g}, but starts at {offset:g}")
            duration, counted = end - offset, end_counted
            is_stated = self._unit or _unit_in(entry["names"]["end"])
            self._segments += 1
            self._doubtful += not is_stated and duration >= _LONG and offset % 1 == end % 1 == 0
        for name, is_counted in (("duration", counted), ("offset", offset_counted)):
            if is_counted:
                self._in_samples[name].append(len(self._records))
        return duration, offset

    def settle(self) -> None:
        """Once the files can be found, whose rates turn samples into seconds."""
        if 2 * self._doubtful > self._segments:
            advice = 'Pass times="samples", as for SpeechBrain, or "ms" or "seconds".'
            raise bad_input(self._file, 0, f"its starts and ends are large whole numbers. {advice}")
        records = self._records
        headers = records.headers_of(index for some in self._in_samples.values() for index in some)
        for name, values, unknown in (("duration", records.durations, -1), ("offset", records.offsets, 0)):
            for index in self._in_samples[name]:
                header = headers[records.path_of(index)]
                values[index] = values[index] / header.rate if header else unknown

    def _time(self, number: int, entry: Mapping[str, Any], name: str) -> tuple[float | None, bool]:
        """In seconds or else in samples, and whether it is the latter."""
        if (value := entry.get(name, "")) == "":
            return None, False
        heading = entry["names"].get(name, name)
        unit = _unit_in(heading) or (self._unit if name != "duration" else None) or "seconds"
        if unit not in _UNITS:
            raise bad_input(self._file, number, f"{heading[:80]!r} must be in seconds, ms or samples")
        time = value if type(value) is float else as_number(str(value))
        if time is None or not 0 <= time < math.inf:
            raise line_error(self._file, number, f"the {name} in {unit}", str(value))
        return time / 1000 if unit == "ms" else time, unit == "samples"
