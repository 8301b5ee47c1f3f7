"""Lets one process tell all others, and later runs, that a cache's entries are out of date.

The generation's number is part of every key, so raising it hides all that was stored before.
"""

from __future__ import annotations

import contextlib
import json
import os
import time

from headrace.cache.disk_store import open_shared, read_at, write_at
from headrace.cache.record_keys import stamp_of

_BYTES = 7
# Each process makes its own checks too, so another's news may take this long.
_REREAD_SECONDS = 0.05


class Generations:
    """For one process. If the folder is read-only, a generation ends for this process alone."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._file = open_shared(os.path.join(folder, "generation"))[0]
        self._least, self._read_until = 0, 0.0

    def __del__(self) -> None:
        if self._file:
            self._file.close()

    def current(self) -> int:
        if self._file and (now := time.monotonic()) > self._read_until:
            self._least = max(self._least, int.from_bytes(read_at(self._file, 0, _BYTES), "little"))
            self._read_until = now + _REREAD_SECONDS
        return self._least

    def end(self, number: int) -> None:
        self._read_until = 0.0
        if self.current() == number:
            self._least = number + 1
            with contextlib.suppress(OSError, OverflowError):
                if self._file:
                    write_at(self._file, 0, self._least.to_bytes(_BYTES, "little"))

    def depend_on(self, number: int, run: str, files: dict[str, list[int] | None]) -> None:
        """All of a generation's entries may have been made from these files, which had those stamps."""
        with open(self._list_of(number), "ab", buffering=0) as lines:
            lines.write(json.dumps([run, files]).encode() + b"\n")

    def has_changed_files(self, number: int, run: str) -> bool:
        """A run keeps using what it has read once, so only the files of other runs count."""
        try:
            with open(self._list_of(number), "rb") as lines:
                return any(
                    reader != run and any(stamp_of(path) != stamp for path, stamp in files.items())
                    for reader, files in map(json.loads, lines)
                )
        except FileNotFoundError:
            return False
        except (OSError, ValueError):
            return True

    def _list_of(self, number: int) -> str:
        return os.path.join(self._folder, f"{number}.files")
