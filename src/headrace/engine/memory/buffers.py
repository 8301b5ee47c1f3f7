"""Large buffers: mapped from the system so that freeing one really frees it, and recycled."""

from __future__ import annotations

import contextlib
import mmap
import os
import sys
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.footprint import footprint, root_of
from headrace.core.nest import leaves
from headrace.core.sizes import KiB, MiB
from headrace.core.tensors import is_tensor
from headrace.engine.memory.shared import SharedMemory

# Smaller arrays are left to NumPy's allocator.
SMALLEST_POOLED = 64 * KiB
_MOST_IDLE_BLOCKS = 64
_IDLE_SLACK = 8 * MiB

# The blocks in shared memory that arrays lie in, each with whether its batch has been delivered.
_shared_leases: weakref.WeakKeyDictionary[Block, Callable[[], object]] = weakref.WeakKeyDictionary()


def block_size(size: int) -> int:
    return -(-max(size, 1) // mmap.PAGESIZE) * mmap.PAGESIZE


def scratch_size(size: int) -> int:
    """Scratch differs for every image. Four sizes an octave let blocks be used again."""
    step = 1 << max(size.bit_length() - 3, 0)
    return block_size(-(-size // step) * step)


class Block:
    # Set by whoever pinned the block for a device.
    unpin: Callable[[], object] | None = None

    def __init__(self, memory: NDArray[np.uint8], offset: int | None = None) -> None:
        self.bytes = memory
        self.size = memory.nbytes
        self.address: int = memory.__array_interface__["data"][0]
        # Its place in the shared file, if worker processes can reach it.
        self.offset = offset

    def __del__(self) -> None:
        if self.unpin:
            self.unpin()


class Lease:
    """The base of every array and tensor over a block. The block is recycled when the last one goes."""

    def __init__(self, pool: Pool, block: Block, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self._pool, self.block = pool, block
        self.leased_bytes = block.size
        self.__array_interface__ = block.bytes.__array_interface__ | {"shape": shape, "typestr": dtype.str}
        del self.__array_interface__["descr"]

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if hasattr(self, "block") and not is_finalizing():
            self._pool.put(self.block)


def lease_of(array: NDArray[Any]) -> Lease | None:
    owner: object = root_of(array).base
    return owner if isinstance(owner, Lease) else None


class Pool:
    """One loader's blocks. Taking and returning one needs no lock, since any thread may drop a batch."""

    def __init__(self, free_bytes: Callable[[], int]) -> None:
        self.used = self.peak = self._busiest = 0
        # Set once there are worker processes. Blocks are then shared memory.
        self.shared: SharedMemory | None = None
        self._free_bytes = free_bytes
        self._idle: list[Block] = []
        self._closed = False
        self._lent: dict[int, tuple[weakref.ref[NDArray[Any]], int]] = {}

    @property
    def idle_bytes(self) -> int:
        return sum([block.size for block in self._idle]) if self._idle else 0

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

    def take_idle(self, size: int) -> Block | None:
        for block in self._idle[::-1]:
            if block.size == size and (block.offset is None) == (self.shared is None) and self._remove(block):
                return block
        return None

    def new_block(self, size: int) -> Block:
        if self.shared:
            return Block(*self.shared.allocate(size))
        memory = mmap.mmap(-1, size) if sys.platform == "win32" else mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        if sys.platform == "linux" and size >= 4 * MiB:
            with contextlib.suppress(OSError):
                memory.madvise(mmap.MADV_HUGEPAGE)
        return Block(np.frombuffer(memory, np.uint8))

    def lease(
        self, block: Block, shape: tuple[int, ...], dtype: np.dtype[Any], is_delivered: Callable[[], object]
    ) -> NDArray[Any]:
        if block.offset is not None:
            _shared_leases[block] = is_delivered
        return np.asarray(Lease(self, block, shape, dtype))

    def put(self, block: Block) -> None:
        _shared_leases.pop(block, None)
        if not self._closed and block.size <= self._free_bytes():
            self._idle.append(block)
            # A large budget is no reason to keep much more than was ever needed at once.
            self.trim(self._busiest + max(block.size, self._busiest // 2) + _IDLE_SLACK - self.used)

    def trim(self, most: int) -> int:
        """Free the oldest idle blocks until at most that many bytes are left. Returns how many are."""
        left = self.idle_bytes
        while (left > most or len(self._idle) > _MOST_IDLE_BLOCKS) and (oldest := self._idle[:1]):
            left -= oldest[0].size * self._remove(oldest[0])
        return max(left, 0)

    def note_peak(self) -> None:
        self._busiest = max(self._busiest, self.used)
        self.peak = max(self.peak, self.used + self.idle_bytes)

    def close(self) -> None:
        self._closed, self.shared = True, None
        self._idle.clear()

    def _remove(self, block: Block) -> bool:
        try:
            self._idle.remove(block)
        except ValueError:  # another thread was quicker
            return False
        return True


def _before_fork() -> None:
    """A forked child would see delivered batches change when their shared memory is used again."""
    for reference in _shared_leases.keyrefs():
        if (block := reference()) and _shared_leases.get(block, bool)() and block.offset is not None:
            if block.unpin:
                block.unpin()
            block.offset = block.unpin = None
            block.bytes.base.make_private()  # type: ignore[union-attr]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_shared_leases.clear)
