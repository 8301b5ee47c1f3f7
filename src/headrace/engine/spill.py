"""A nameless temporary file of samples, which the system removes however the process ends."""

from __future__ import annotations

import contextlib
import errno
import pickle
import shutil
import tempfile
from collections import defaultdict
from typing import IO, Any

from headrace.core.sizes import MiB, format_size

_HEADER = 8
# Left free, so that spilling is not what stops a checkpoint from being written.
_RESERVE = 64 * MiB


class SpillFile:
    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._end = self._checked_until = 0
        self._gaps: defaultdict[int, list[int]] = defaultdict(list)

    def write(self, value: Any) -> int:
        data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        room = _rounded(len(data))
        offset = self._gaps[room].pop() if self._gaps[room] else self._extend(room)
        if self._file is None:
            self._file = tempfile.TemporaryFile(prefix="headrace-")  # noqa: SIM115
        self._file.seek(offset)
        self._file.write(len(data).to_bytes(_HEADER, "little"))
        self._file.write(data)
        return offset

    def take(self, offset: int) -> Any:
        assert self._file is not None
        self._file.seek(offset)
        length = int.from_bytes(self._file.read(_HEADER), "little")
        self._gaps[_rounded(length)].append(offset)
        return pickle.loads(self._file.read(length))

    def close(self) -> None:
        if self._file:
            with contextlib.suppress(OSError):  # a full disk cannot take the last, unwanted bytes
                self._file.close()

    def _extend(self, room: int) -> int:
        if self._end + room > self._checked_until:
            folder = tempfile.gettempdir()
            free = shutil.disk_usage(folder).free
            if free < room + _RESERVE:
                raise OSError(
                    errno.ENOSPC,
                    f"only {format_size(free)} is free in {folder} after {format_size(self._end)} "
                    "of samples went there; set TMPDIR to a larger disk",
                )
            self._checked_until = self._end + room + _RESERVE // 4
        offset, self._end = self._end, self._end + room
        return offset


def _rounded(length: int) -> int:
    """Eight sizes an octave, so that the gap which one sample leaves fits another."""
    step = 1 << max((length + _HEADER).bit_length() - 4, 0)
    return -(-(length + _HEADER) // step) * step
