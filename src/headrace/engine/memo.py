"""Small notes that make a stage quicker the next time, kept in whatever the budget can spare.

They lie in one sparse mapping, which worker processes read without asking: a table of chains, and then the
notes as a stack. Only the main process writes.
"""

from __future__ import annotations

import mmap
import os
import struct
import sys
from typing import Any

import numpy as np
import xxhash

from headrace.engine.arena import Arena, give_back
from headrace.engine.budget import Budget

# It follows its note: the key, where the chain's previous note ends, this one's length, and a checksum.
_TAIL = struct.Struct("<16sQQQ")
_LINK = struct.Struct("<Q")
_BYTES_PER_CHAIN, _MOST_CHAINS = 8192, 1 << 16
# Notes leave room for this many jobs, and never take more than half of the budget.
_JOBS_FIRST = 3


def look_up(memory: Any, key: bytes) -> bytes | None:
    """Safe beside the writer: a note that is being replaced fails its checksum."""
    (end,) = _LINK.unpack_from(memory, _chain_of(memory, key))
    while _TAIL.size <= end <= len(memory):
        found, previous, size, checksum = _TAIL.unpack_from(memory, end - _TAIL.size)
        if found == key and size < end:
            note = bytes(memory[end - _TAIL.size - size : end - _TAIL.size])
            return note if xxhash.xxh3_64_intdigest(key + note) == checksum else None
        end = previous if previous < end else 0
    return None


def _chain_count(size: int) -> int:
    return min(size // _BYTES_PER_CHAIN + 1, _MOST_CHAINS)


def _chain_of(memory: Any, key: bytes) -> int:
    return _LINK.size * (int.from_bytes(key[:4], "little") % _chain_count(len(memory)))


class Memo:
    """Keys are 16 bytes. Methods that change it expect the budget's lock to be held."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.memory: memoryview | None = None
        # Its offset in the arena and its size, if worker processes can reach it.
        self.place: tuple[int, int] | None = None
        self._process = os.getpid()
        self.bytes = 0
        # Whether a note has been done without for lack of room.
        self.is_full = False

    def has_room(self, job_bytes: int | None) -> bool:
        budget = self._budget
        most = min(budget.limit // 2, budget.limit - _JOBS_FIRST * (job_bytes or 0))
        slack = budget.limit // 256
        return budget.in_memos + slack < most and budget.reserved + slack < budget.limit

    def add(self, key: bytes, note: bytes, arena: Arena | None) -> None:
        self._leave_inherited()
        budget = self._budget
        capacity = len(self.memory) if self.memory else -(-budget.limit // 2 // mmap.PAGESIZE) * mmap.PAGESIZE
        start = self.bytes or _LINK.size * _chain_count(capacity)
        end = start + len(note) + _TAIL.size
        if end > capacity or budget.reserved + end - self.bytes > budget.limit:
            self.is_full = True
        elif (memory := self.memory or self._map(capacity, arena)) and look_up(memory, key) is None:
            chain = _chain_of(memory, key)
            (previous,), checksum = _LINK.unpack_from(memory, chain), xxhash.xxh3_64_intdigest(key + note)
            memory[start:end] = note + _TAIL.pack(key, previous, len(note), checksum)
            _LINK.pack_into(memory, chain, end)
            self._resize(end)
            budget.trim()

    def shed(self, wanted: int) -> int:
        """Forget the latest notes, about that many bytes of them. Returns how many it did."""
        self._leave_inherited()
        memory, before = self.memory, self.bytes
        if memory is None or wanted <= 0:
            return 0
        end, first = before, _LINK.size * _chain_count(len(memory))
        if wanted >= before - first:
            self.memory, self.place, end = None, None, 0
        while end > before - wanted and self.memory:
            key, previous, size, _ = _TAIL.unpack_from(memory, end - _TAIL.size)
            _LINK.pack_into(memory, _chain_of(memory, key), previous)
            end -= size + _TAIL.size
        if sys.platform == "linux":
            give_back(np.frombuffer(memory, np.uint8)[-(-end // mmap.PAGESIZE) * mmap.PAGESIZE :])
        self._resize(end)
        return before - end

    def _leave_inherited(self) -> None:
        """A forked copy of the loader must not write to its parent's mapping."""
        if self._process != os.getpid():
            self._process, self.memory, self.place = os.getpid(), None, None
            self._resize(0)

    def _map(self, size: int, arena: Arena | None) -> memoryview | None:
        try:
            if arena:
                array, offset = arena.allocate(size)
                self.memory, self.place = array.data, (offset, size)
            else:
                self.memory = memoryview(mmap.mmap(-1, size))
        except (OSError, MemoryError):
            self.is_full = True
        return self.memory

    def _resize(self, size: int) -> None:
        budget, change, self.bytes = self._budget, size - self.bytes, size
        budget.in_memos += change
        budget.reserved += change
        budget.used += change
