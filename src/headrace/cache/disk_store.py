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
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import xxhash

from headrace.cache.mapping import Mapped, mapped

ALIGNMENT = 64

# A slot is the first half of a key, then a data file's number above an offset in it. Empty slots are zero.
_SLOTS, _OFFSET_BITS = 8, 44
_OFFSET_MASK = (1 << _OFFSET_BITS) - 1
_BUCKET = struct.Struct(f"<{2 * _SLOTS}Q")
# A key has one bucket in each level, and each level is four times the last. The file is sparse.
_LEVELS = [(((4**level - 1) // 3) << 12, 4**level << 12) for level in range(11)]
_HEAD = struct.Struct("<16sQQ32x")  # the key, the payload's length and its checksum
_MOST_OPEN = 64
_SHARED = os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0)
_VERIFIED_PLACES = 1 << 18
# Without pread, reading moves a file's position too.
_SEEKING: Any = contextlib.nullcontext() if hasattr(os, "pread") else threading.Lock()


class DiskStore:
    """For one process. Keys are 16 bytes."""

    def __init__(self, folder: str, *, writes: bool = True) -> None:
        self.folder = folder
        self._lock = threading.Lock()
        self._readers: dict[int, _Reader] = {}
        self._writer: io.FileIO | None = None
        self._own_number = self._written = 0
        # Pairs: where an entry is, and a hash of that with the mapping in which its checksum was right.
        self._verified = memoryview(mmap.mmap(-1, 16 * _VERIFIED_PLACES)).cast("q")
        # `trouble` is why it cannot be written to, once that has shown.
        self._table, self.trouble = open_shared(os.path.join(folder, "table"), writes)

    def __del__(self) -> None:
        for file in (self._table, self._writer):
            if file:
                file.close()

    def get(self, key: bytes) -> memoryview | None:
        """A copy of the entry."""
        try:
            location = self._find(key)[1]
            return _payload(self._reader(location).part, key, location) if location else None
        except OSError:
            return None

    def view(self, key: bytes) -> tuple[memoryview | None, Mapped | None]:
        """The entry and the mapping that it lies in, or else a copy."""
        place = _place_of(key)
        location = self._verified[place]
        if (
            (file := self._readers.get(location >> _OFFSET_BITS))
            and (mapping := file.mapping)
            and self._verified[place + 1] == hash((location, mapping.number))
            and mapping.may_be_read()
        ):
            start = (location & _OFFSET_MASK) + _HEAD.size
            own_key, size, _ = _HEAD.unpack_from(mapping.data, start - _HEAD.size)
            if own_key == key:
                return mapping.data[start : start + size], mapping
        try:
            if not (location := self._find(key)[1]):
                return None, None
            file = self._reader(location)
            if not ((mapping := file.mapping) and mapping.may_be_read()):
                mapping = file.mapping = mapped(file.fileno())
            if not mapping:
                return _payload(file.part, key, location), None
        except OSError:
            return None, None
        data = mapping.data
        payload = _payload(lambda start, size: data[start : start + size], key, location)
        if payload is not None:
            self._verified[place], self._verified[place + 1] = location, hash((location, mapping.number))
        return payload, mapping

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
                write_at(self._table, slot, key[:8] + location.to_bytes(8, "little"))
            except OSError as error:
                self.trouble = error

    def _find(self, key: bytes) -> tuple[int, int]:
        """The place in the table of its slot, or of the first free one, and what that slot points at."""
        first, second = int.from_bytes(key[:8], "little"), int.from_bytes(key[8:], "little")
        for start, count in _LEVELS if self._table else ():
            at = (start + second % count) * _BUCKET.size
            slots = _BUCKET.unpack(read_at(self._table, at, _BUCKET.size).ljust(_BUCKET.size, b"\0"))
            for slot in range(0, 2 * _SLOTS, 2):
                if slots[slot] == first or not slots[slot + 1]:
                    return at + 8 * slot, slots[slot + 1]
        return 0, 0

    def _reader(self, location: int) -> _Reader:
        number = location >> _OFFSET_BITS
        if (reader := self._readers.get(number)) is None:
            reader = _Reader(os.path.join(self.folder, f"{number}.data"))
            with self._lock:
                if len(self._readers) >= _MOST_OPEN:
                    self._readers.popitem()
                self._readers[number] = reader
        return reader

    def _new_data_file(self) -> io.FileIO:
        numbers = [int(name[:-5]) for name in os.listdir(self.folder) if name[:-5].isdecimal()]
        self._own_number = max(numbers, default=0)
        while True:
            self._own_number += 1
            with contextlib.suppress(FileExistsError):
                return io.FileIO(os.path.join(self.folder, f"{self._own_number}.data"), "x")


class _Reader(io.FileIO):
    """Closes without a warning when the last thread lets go of it."""

    mapping: Mapped | None = None

    def part(self, start: int, size: int) -> memoryview:
        is_plausible = size < 1 << 16 or start + size <= os.fstat(self.fileno()).st_size
        return memoryview(read_at(self, start, size) if is_plausible else b"")

    def __del__(self) -> None:
        self.close()


def open_shared(path: str, writes: bool = True) -> tuple[io.FileIO | None, OSError | None]:
    """A file that all writers share, made if need be; or one that is at most readable, and why."""
    trouble = None
    try:
        if writes:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            return io.FileIO(os.open(path, _SHARED, 0o666), "r+"), None
    except OSError as error:
        trouble = error
    try:
        return io.FileIO(path), trouble
    except OSError:
        return None, trouble


def wipe(path: str, is_unwanted: Callable[[Callable[[int], bytes]], bool]) -> Iterator[None]:
    """Overwrite some of a data file's entries with zeros, and yield after each entry.

    `is_unwanted` is given a function that reads up to so many bytes of a payload.
    """
    with io.FileIO(path) as file:
        start, end = 0, os.fstat(file.fileno()).st_size
        while len(head := read_at(file, start, _HEAD.size)) == _HEAD.size:
            body = start + _HEAD.size
            size = min(_HEAD.unpack(head)[1], end - body)
            if is_unwanted(lambda count: read_at(file, body, min(count, size))):  # noqa: B023
                with io.FileIO(path, "r+") as writer:
                    write_at(writer, start, _HEAD.pack(bytes(16), size, 0) + bytes(size))
            start = body + size + -size % ALIGNMENT
            yield


def size_of(folder: str) -> int:
    """The bytes in a store's data files."""
    try:
        return sum(entry.stat().st_size for entry in os.scandir(folder) if entry.name.endswith(".data"))
    except OSError:
        return 0


def _place_of(key: bytes) -> int:
    return int.from_bytes(key[:4], "little") % _VERIFIED_PLACES * 2


def _payload(read: Callable[[int, int], memoryview], key: bytes, location: int) -> memoryview | None:
    """If that key's entry is there, and whole."""
    start = location & _OFFSET_MASK
    if len(head := read(start, _HEAD.size)) < _HEAD.size or head[:16] != key:
        return None
    _, size, checksum = _HEAD.unpack(head)
    payload = read(start + _HEAD.size, size)
    return payload if len(payload) == size and xxhash.xxh3_64_intdigest(payload) == checksum else None


def read_at(file: Any, start: int, size: int) -> bytes:
    if hasattr(os, "pread"):
        return os.pread(file.fileno(), size, start)
    with _SEEKING:
        file.seek(start)
        return bytes(file.read(size))


def write_at(file: io.FileIO, start: int, data: bytes) -> None:
    with _SEEKING:
        file.seek(start)
        _write_all(file, data)


def _write_all(file: io.FileIO, data: Any) -> int:
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]
    return len(data)
