"""Entries on disk by key, for any number of readers and writers, without a lock between them.

Each writing process appends to a data file of its own, and then points a slot of the shared table at the
entry. An entry carries its key and a checksum, so a race or a crash can lose one but never give a wrong one.
"""

from __future__ import annotations

import contextlib
import io
import mmap
import os
import struct
import threading
from collections.abc import Sequence
from typing import Any

import xxhash

ALIGNMENT = 64

# A slot is the first half of a key, then a data file's number above an offset in it. Empty slots are zero.
_SLOTS, _OFFSET_BITS = 8, 44
_BUCKET = struct.Struct(f"<{2 * _SLOTS}Q")
# A key has one bucket in each level, and each level is four times the last. The file is sparse.
_LEVELS = [(((4**level - 1) // 3) << 12, 4**level << 12) for level in range(11)]
_HEAD = struct.Struct("<16sQQ32x")  # the key, the payload's length and its checksum
_MOST_OPEN = 64
_VERIFIED_PLACES = 1 << 18
# Without pread, reading moves a file's position too.
_SEEKING: Any = contextlib.nullcontext() if hasattr(os, "pread") else threading.Lock()


class Shelf:
    """For one process. Keys are 16 bytes."""

    def __init__(self, folder: str, mapped: bool) -> None:
        """Entries are views of a read-only mapping if `mapped`, and otherwise copies."""
        self.folder = folder
        # Why it cannot be written to, once that has shown.
        self.trouble: OSError | None = None
        self._mapped = mapped
        self._lock = threading.Lock()
        self._readers: dict[int, Any] = {}
        self._writer: io.FileIO | None = None
        self._own_number = self._written = 0
        # Where some entries are whose checksums have been checked.
        self._verified = memoryview(mmap.mmap(-1, 8 * _VERIFIED_PLACES)).cast("Q")
        self._table: io.FileIO | None = None
        table = os.path.join(folder, "table")
        try:
            os.makedirs(folder, exist_ok=True)
            self._table = io.FileIO(
                table, "r+", opener=lambda name, flags: os.open(name, flags | os.O_CREAT, 0o666)
            )
        except OSError as error:
            self.trouble = error
            with contextlib.suppress(OSError):
                self._table = io.FileIO(table)

    def __del__(self) -> None:
        for file in (self._table, self._writer):
            if file:
                file.close()

    def get(self, key: bytes) -> memoryview | None:
        place = _place_of(key)
        if (location := self._verified[place]) and (entry := self._entry(key, location)):
            return entry[0]
        try:
            location = self._find(key)[1]
        except OSError:
            return None
        if not (entry := self._entry(key, location)) or xxhash.xxh3_64_intdigest(entry[0]) != entry[1]:
            return None
        if self._mapped:
            self._verified[place] = location
        return entry[0]

    def put(self, key: bytes, parts: Sequence[Any]) -> None:
        """`parts` are buffers of bytes. A failure sets `trouble`, and ends all writing."""
        checksum = xxhash.xxh3_64()
        for part in parts:
            checksum.update(part)
        size = sum(map(len, parts))
        self._verified[_place_of(key)] = 0
        with self._lock:
            if self.trouble or self._table is None:
                return
            try:
                writer = self._writer = self._writer or self._new_data_file()
                location = self._own_number << _OFFSET_BITS | self._written
                for part in (_HEAD.pack(key, size, checksum.intdigest()), *parts, bytes(-size % ALIGNMENT)):
                    self._written += _write_all(writer, part)
                slot = self._find(key)[0]
                with _SEEKING:
                    self._table.seek(slot)
                    _write_all(self._table, key[:8] + location.to_bytes(8, "little"))
            except OSError as error:
                self.trouble = error

    def _entry(self, key: bytes, location: int) -> tuple[memoryview, int] | None:
        """The payload and its checksum, if that key's entry is there."""
        if not location:
            return None
        number, start = location >> _OFFSET_BITS, location & ((1 << _OFFSET_BITS) - 1)
        try:
            own_key, size, checksum = _HEAD.unpack(self._read(number, start, _HEAD.size))
            payload = self._read(number, start + _HEAD.size, size) if own_key == key else None
        except (OSError, ValueError, struct.error):
            return None  # a data file is gone or cut off
        return (payload, checksum) if payload is not None and len(payload) == size else None

    def _find(self, key: bytes) -> tuple[int, int]:
        """The place in the table of its slot, or of the first free one, and what that slot points at."""
        first, second = int.from_bytes(key[:8], "little"), int.from_bytes(key[8:], "little")
        for start, count in _LEVELS if self._table else ():
            at = (start + second % count) * _BUCKET.size
            slots = _BUCKET.unpack(_read_at(self._table, at, _BUCKET.size).ljust(_BUCKET.size, b"\0"))
            for slot in range(0, 2 * _SLOTS, 2):
                if slots[slot] == first or not slots[slot + 1]:
                    return at + 8 * slot, slots[slot + 1]
        return 0, 0

    def _read(self, number: int, start: int, size: int) -> memoryview:
        reader: Any = self._readers.get(number)
        if reader is None or (self._mapped and start + size > len(reader)):
            reader = _Reader(os.path.join(self.folder, f"{number}.data"))
            if self._mapped:
                reader = memoryview(mmap.mmap(reader.fileno(), 0, access=mmap.ACCESS_READ))
            with self._lock:
                if len(self._readers) >= _MOST_OPEN:
                    self._readers.popitem()
                self._readers[number] = reader
        view: memoryview = reader[start : start + size] if self._mapped else reader.part(start, size)
        return view

    def _new_data_file(self) -> io.FileIO:
        numbers = [int(name[:-5]) for name in os.listdir(self.folder) if name[:-5].isdecimal()]
        self._own_number = max(numbers, default=0)
        while True:
            self._own_number += 1
            with contextlib.suppress(FileExistsError):
                return io.FileIO(os.path.join(self.folder, f"{self._own_number}.data"), "x")


class _Reader(io.FileIO):
    """Closes without a warning when the last thread lets go of it."""

    def part(self, start: int, size: int) -> memoryview:
        is_plausible = size < 1 << 16 or start + size <= os.fstat(self.fileno()).st_size
        return memoryview(_read_at(self, start, size) if is_plausible else b"")

    def __del__(self) -> None:
        self.close()


def size_of(folder: str) -> int:
    """The bytes in a shelf's data files."""
    try:
        return sum(entry.stat().st_size for entry in os.scandir(folder) if entry.name.endswith(".data"))
    except OSError:
        return 0


def _place_of(key: bytes) -> int:
    return int.from_bytes(key[:4], "little") % _VERIFIED_PLACES


def _read_at(file: Any, start: int, size: int) -> bytes:
    if hasattr(os, "pread"):
        return os.pread(file.fileno(), size, start)
    with _SEEKING:
        file.seek(start)
        return bytes(file.read(size))


def _write_all(file: io.FileIO, data: Any) -> int:
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]
    return len(data)
