"""The channel of its file that a record names."""

from __future__ import annotations

import re
from array import array
from typing import Any

from headrace.parsing.findings import bad_input, line_error, refuse
from headrace.parsing.numbers import as_integer
from headrace.sources.speech.records import SpeechRecords

CHANNEL_HEADINGS = {"channel": ("channel(selector|id|idx|index)?|声道",)}
ALL = -1
_SIDES = {"a": 0, "l": 0, "left": 0, "b": 1, "r": 1, "right": 1}
_MIXED = "", "-1", "average", "all", "both", "mix", "mono", "stereo"


def channel_named(value: Any, first: int) -> int | None:
    """From 0, where the file's numbers start at `first`. None if it names no channel."""
    text = re.sub(r"^\[(.*)\]$", r"\1", str(value).strip().lower())
    if text in _MIXED or text.replace(" ", "") == f"{first},{first + 1}":
        return ALL
    if (number := as_integer(text)) is not None and "," not in text:
        return number - first if first <= number < 1 << 15 else None
    return _SIDES.get(text)


class Channels:
    """Records get the field only if some file has several channels."""

    def __init__(self, records: SpeechRecords, advice: str) -> None:
        self._records, self._advice = records, advice
        self._channels = array("h")
        self._unknown, self._first_unknown = 0, (0, "")

    def add(self, value: Any, first: int = 0) -> None:
        """For the record that was added last."""
        channel = ALL if value is None else channel_named(value, first)
        if channel is None:
            self._first_unknown = self._first_unknown if self._unknown else (len(self._channels), str(value))
            self._unknown += 1
        self._channels.append(ALL if channel is None else channel)

    def settle(self) -> None:
        """Once the files can be found."""
        records, channels = self._records, self._channels
        picking = [index for index, channel in enumerate(channels) if channel != ALL]
        index, value = self._first_unknown
        if self._unknown > len(picking) and not re.fullmatch(r"[\d\s,\[\]]+", value):
            return  # it is a broadcaster's name, or the like
        headers = records.headers_of([*picking, index] if self._unknown else picking)
        if all(header.channels == 1 for header in headers.values() if header):
            return
        if self._unknown:
            expected = "one channel, such as 0, 1, A or B"
            refuse(line_error(*records.place_of(index), expected, value, self._advice).of_record(index))
        for index in picking:
            if (header := headers[path := records.path_of(index)]) and 1 < header.channels <= channels[index]:
                problem = f"names a channel past the {header.channels} of {path}. {self._advice}"
                refuse(bad_input(*records.place_of(index), problem).of_record(index))
        records.channels = channels
