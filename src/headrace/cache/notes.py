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
TAIL_BYTES = _TAIL.size
_LINK = struct.Struct("<Q")
_BYTES_PER_CHAIN, _MOST_CHAINS = 8192, 1 << 16


@dataclass
class TaskNotes:
    """The notes as one task sees them. Keys are 16 bytes."""

    table: memoryview | None = None
    has_room: bool = False
    new: dict[bytes, bytes] = field(default_factory=dict)
    wanted_room: bool = False

    def get(self, key: bytes) -> bytes | None:
        return look_up(self.table, key) if self.table else None

    def add(self, key: bytes, note: bytes) -> None:
        if self.has_room:
            self.new[key] = note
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


def push(table: memoryview, end: int, entries: list[tuple[bytes, bytes]]) -> None:
    """Put these keys' notes on the stack, which ends there."""
    chains = first_offset(len(table)) // _LINK.size
    for key, note in entries:
        chain, start = int.from_bytes(key[:4], "little") % chains * _LINK.size, end + len(note)
        table[end:start], end = note, start + TAIL_BYTES
        (previous,) = _LINK.unpack_from(table, chain)
        _TAIL.pack_into(table, start, key, previous, len(note), zlib.adler32(note, zlib.adler32(key)))
        _LINK.pack_into(table, chain, end)


def pop(table: memoryview, end: int) -> int:
    """Forget the note that ends there. Returns where it started."""
    key, previous, size, _ = _TAIL.unpack_from(table, end - _TAIL.size)
    _LINK.pack_into(table, _chain_of(table, key), previous)
    return int(end - size - _TAIL.size)


def _chain_of(table: memoryview, key: bytes) -> int:
    return _LINK.size * int.from_bytes(key[:4], "little") % first_offset(len(table))
