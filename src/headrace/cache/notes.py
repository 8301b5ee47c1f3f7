"""Small notes that make a stage quicker the next time, such as the JPEG index.

They lie in one sparse mapping, which worker processes and native code read without asking: a table of
chains, and then the notes as a stack. Only the loader's process writes. `vision/native/notes.c` reads it too.
"""

from __future__ import annotations

import struct
import zlib
from dataclasses import dataclass, field

# It follows its note: the key, where the chain's previous note ends, this one's length, and a checksum.
_TAIL = struct.Struct("<16sQQQ")
_LINK = struct.Struct("<Q")
_BYTES_PER_CHAIN, _MOST_CHAINS = 8192, 1 << 16


@dataclass
class TaskNotes:
    """The notes as one task sees them. Keys are 16 bytes."""

    table: memoryview | None = None
    has_room: bool = False
    new: list[tuple[bytes, bytes]] = field(default_factory=list)
    wanted_room: bool = False

    def get(self, key: bytes) -> bytes | None:
        return look_up(self.table, key) if self.table else None

    def add(self, key: bytes, note: bytes) -> None:
        if self.has_room:
            self.new.append((key, note))
        else:
            self.wanted_room = True


def look_up(table: memoryview, key: bytes) -> bytes | None:
    """Safe beside the writer: a note that is being replaced fails its checksum."""
    (end,) = _LINK.unpack_from(table, _chain_of(table, key))
    while _TAIL.size <= end <= len(table):
        found, previous, size, checksum = _TAIL.unpack_from(table, end - _TAIL.size)
        if found == key and size < end:
            note = bytes(table[end - _TAIL.size - size : end - _TAIL.size])
            return note if zlib.adler32(key + note) == checksum else None
        end = previous if previous < end else 0
    return None


def first_offset(capacity: int) -> int:
    """Where the stack starts in a table of that many bytes."""
    return _LINK.size * min(capacity // _BYTES_PER_CHAIN + 1, _MOST_CHAINS)


def size_of(note: bytes) -> int:
    return len(note) + _TAIL.size


def push(table: memoryview, start: int, key: bytes, note: bytes) -> None:
    chain, end = _chain_of(table, key), start + size_of(note)
    (previous,) = _LINK.unpack_from(table, chain)
    table[start:end] = note + _TAIL.pack(key, previous, len(note), zlib.adler32(key + note))
    _LINK.pack_into(table, chain, end)


def pop(table: memoryview, end: int) -> int:
    """Forget the note that ends there. Returns where it started."""
    key, previous, size, _ = _TAIL.unpack_from(table, end - _TAIL.size)
    _LINK.pack_into(table, _chain_of(table, key), previous)
    return int(end - size - _TAIL.size)


def _chain_of(table: memoryview, key: bytes) -> int:
    return _LINK.size * int.from_bytes(key[:4], "little") % first_offset(len(table))
