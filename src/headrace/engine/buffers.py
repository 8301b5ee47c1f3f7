"""Large buffers: mapped from the system so that freeing one really frees it, and recycled."""

from __future__ import annotations

import contextlib
import mmap
import sys
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.footprint import footprint, is_tensor, root_of
from headrace.core.nest import leaves
from headrace.core.sizes import KiB, MiB
from headrace.engine.arena import Arena, libc
from headrace.engine.budget import Budget
from headrace.engine.memo import Memo

# Smaller arrays are left to NumPy's allocator.
SMALLEST_POOLED = 64 * KiB
_MOST_IDLE_BLOCKS = 64
_IDLE_SLACK = 8 * MiB


def block_size(size: int) -> int:
    return -(-max(size, 1) // mmap.PAGESIZE) * mmap.PAGESIZE


def scratch_size(size: int) -> int:
    """Scratch differs for every image. Four sizes an octave let blocks be used again."""
    step = 1 << max(size.bit_length() - 3, 0)
    return block_size(-(-size // step) * step)


def return_freed_memory() -> None:
    """glibc keeps what each thread has freed for that thread, and every epoch has new threads."""
    if sys.platform == "linux" and hasattr(libc(), "malloc_trim"):
        libc().malloc_trim(0)


class Block:
    # Set by whoever pinned the block for a device.
    unpin: Callable[[], object] | None = None

    def __init__(self, memory: NDArray[np.uint8], offset: int | None = None) -> None:
        self.bytes = memory
        self.size = memory.nbytes
        self.address: int = memory.__array_interface__["data"][0]
        # Its place in the arena, if worker processes can reach it.
        self.offset = offset

    def __del__(self) -> None:
        if self.unpin:
            self.unpin()


def _private_memory(size: int) -> NDArray[np.uint8]:
    if sys.platform == "win32":
        memory = mmap.mmap(-1, size)
    else:
        memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    if sys.platform == "linux" and size >= 4 * MiB:
        with contextlib.suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, np.uint8)


class Lease:
    """The base of every array and tensor over a block. The block is recycled when the last one goes."""

    def __init__(self, pool: Pool, block: Block, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self._pool = pool
        self.block = block
        self.leased_bytes = block.size
        self.__array_interface__ = {
            "version": 3,
            "data": (block.address, False),
            "shape": shape,
            "typestr": dtype.str,
        }

    def __del__(self) -> None:
        # This can run in any thread, even one that holds the lock. Then the block is simply freed.
        lock = self._pool.budget.lock
        if lock.acquire(blocking=False):
            try:
                self._pool.put(self.block)
            finally:
                lock.release()


def lease_of(array: NDArray[Any]) -> Lease | None:
    owner: object = root_of(array).base
    return owner if isinstance(owner, Lease) else None


class Pool:
    """One loader's part of a budget: its counters, and the blocks that it may use again."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.used = self.idle_bytes = self.peak = 0
        self.memo = Memo(budget)
        self._busiest = 0
        self._idle: list[Block] = []
        self._closed = False
        # Set once there are worker processes. Blocks are then shared memory.
        self.arena: Arena | None = None
        self._lent: dict[int, tuple[weakref.ref[NDArray[Any]], int]] = {}
        with budget.lock:
            budget.add(self)

    @property
    def held_bytes(self) -> int:
        return self.used + self.idle_bytes + self.memo.bytes

    @property
    def lent_bytes(self) -> int:
        return sum(size for _, size in list(self._lent.values()))

    def lend(self, batch: Any) -> None:
        """Count a delivered batch's arrays as the user's for as long as they live."""
        lent = self._lent
        for leaf in leaves(batch):
            if isinstance(leaf, np.ndarray) or is_tensor(leaf):
                owner = root_of(leaf) if isinstance(leaf, np.ndarray) else leaf
                forget = partial(lent.pop, id(owner))  # the dead reference serves as pop's default
                lent[id(owner)] = weakref.ref(owner, forget), footprint(owner)

    def new_block(self, size: int) -> Block:
        return Block(*self.arena.allocate(size)) if self.arena else Block(_private_memory(size))

    def close(self) -> None:
        self._closed, self.arena = True, None
        self.budget.soon(self._free_idle)

    # The methods below expect the budget's lock to be held.

    def note_peak(self) -> None:
        self._busiest = max(self._busiest, self.used)
        self.peak = max(self.peak, self.held_bytes)

    def keep_note(self, key: bytes, note: bytes) -> None:
        if not self._closed:
            self.memo.add(key, note, self.arena)
            self.note_peak()

    def take_idle(self, size: int) -> Block | None:
        for i in reversed(range(len(self._idle))):
            if self._idle[i].size == size and (self._idle[i].offset is None) == (self.arena is None):
                return self._remove(i)
        return None

    def put(self, block: Block) -> None:
        if self._closed:
            return
        self._idle.append(block)
        self.idle_bytes += block.size
        # A large budget is no reason to keep much more than was ever needed at once.
        worth_keeping = self._busiest + max(block.size, self._busiest // 2) + _IDLE_SLACK
        while len(self._idle) > _MOST_IDLE_BLOCKS or self.used + self.idle_bytes > worth_keeping:
            self.free_oldest()
        self.budget.trim()
        self.note_peak()

    def free_oldest(self) -> None:
        self._remove(0)

    def _free_idle(self) -> None:
        self.memo.shed(self.memo.bytes)
        while self._idle:
            self.free_oldest()

    def _remove(self, i: int) -> Block:
        block = self._idle.pop(i)
        self.idle_bytes -= block.size
        return block
