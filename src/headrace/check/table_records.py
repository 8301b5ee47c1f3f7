"""The rows of Parquet files as a set's records. Their media are read only as the check streams them."""

from __future__ import annotations

import bisect
import itertools
from typing import TYPE_CHECKING, Any

from headrace.core.errors import printable
from headrace.core.sizes import MiB
from headrace.io import paths
from headrace.parsing.findings import bad_input
from headrace.parsing.table import AUDIO_SUFFIXES
from headrace.sources.records import Records

if TYPE_CHECKING:
    from headrace.sources.tables.shards import ParquetShards

_ROOM = 16 * MiB
_SOUND_SIGNS = b"fLaC", b"OggS", b"ID3"


class TableRecords(Records):
    """`paths` and `labels` fill as the rows are checked."""

    def __init__(self, name: str, shards: ParquetShards) -> None:
        super().__init__("")
        if shards.fields.media is None:
            has = ", ".join(shards.fields.columns)
            raise bad_input(name, 0, f"has no one column of images or audio among {has}. Pass -o media=NAME.")
        self._shards, self.classes = shards, shards.classes
        self._starts = [0, *itertools.accumulate(int(file.rows.sum()) for file in shards.files)]
        self.labels: list[Any] = []
        self.is_speech = shards.fields.kind == "Audio" or (not shards.fields.kind and _is_sound(self[0]))

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> dict[str, Any]:
        """It reads part of a row group."""
        (record,) = self._shards.records(range(index, index + 1), room=_ROOM)
        return record

    def examples(self) -> Any:
        return self._shards.examples()

    def note(self, path: str, label: Any) -> None:
        self.add_path(path)
        self.labels.append(label)

    def place_of(self, index: int) -> tuple[str, int]:
        return self._row_of(index), 0

    def describe_record(self, index: int) -> str:
        place, path = self._row_of(index), self.path_of(index)
        return printable(place if path == place else f"{place} ({path})")

    def files(self) -> list[str]:
        return [file.name for file in self._shards.files]

    def _row_of(self, index: int) -> str:
        number = bisect.bisect(self._starts, index) - 1
        return self._shards.files[number].place_of(index - self._starts[number])


def _is_sound(record: dict[str, Any]) -> bool:
    data = record["bytes"] or b""
    return (
        paths.has_suffix(record["path"], AUDIO_SUFFIXES)
        or data.startswith(_SOUND_SIGNS)
        or data[8:12] == b"WAVE"
    )
