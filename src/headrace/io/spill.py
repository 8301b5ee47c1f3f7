"""A nameless temporary file of samples, which the system removes however the process ends."""

from __future__ import annotations

import contextlib
import errno
import pickle
import shutil
import tempfile
from array import array
from collections import defaultdict
from io import BufferedRandom
from typing import Any

from headrace.core.sizes import MiB, format_size

# Left free, so that spilling is not what stops a checkpoint from being written.
_RESERVE = 64 * MiB


class SpillFile:
    def __init__(self) -> None:
        self._file: BufferedRandom | None = None
        self._end = self._checked_until = 0
        self._gaps: defaultdict[int, list[int]] = defaultdict(list)

    def write(self, value: Any) -> int:
        """Arrays go to the file from where they are, and come back without a copy either."""
        buffers: list[pickle.PickleBuffer] = []
        data = pickle.dumps(value, 5, buffer_callback=buffers.append)
        parts = [memoryview(data), *(buffer.raw() for buffer in buffers)]
        header = array("q", [len(parts), *map(len, parts)])
        room = _rounded(8 * len(header) + sum(header[1:]))
        offset = self._gaps[room].pop() if self._gaps[room] else self._extend(room)
        if self._file is None:
            self._file = tempfile.TemporaryFile(prefix="headrace-")  # noqa: SIM115
        self._file.seek(offset)
        self._file.writelines([header, *parts])
        return offset

    def read(self, offset: int, keep: bool = False) -> Any:
        file = self._file
        assert file is not None
        file.seek(offset)
        (count,) = array("q", file.read(8))
        sizes = array("q", file.read(8 * count))
        parts = [bytearray(size) for size in sizes]
        for part in parts:
            file.readinto(part)
        if not keep:
            self._gaps[_rounded(8 * (count + 1) + sum(sizes))].append(offset)
        return pickle.loads(parts[0], buffers=parts[1:])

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
    step = 1 << max(length.bit_length() - 4, 0)
    return -(-length // step) * step
