"""Large buffers: mapped from the system so that freeing one really frees it, and recycled."""

from __future__ import annotations

import contextlib
import math
import mmap
import os
import sys
import weakref
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.footprint import footprint, root_of
from headrace.core.nest import leaves
from headrace.core.sizes import KiB, MiB
from headrace.core.tensors import is_tensor
from headrace.engine.memory.pins import Pin
from headrace.engine.memory.shared import SharedMemory

# Smaller arrays are left to NumPy's allocator.
SMALLEST_POOLED = 64 * KiB
_MOST_IDLE_BLOCKS = 64
_IDLE_SLACK = 8 * MiB

# The shared and pinnable blocks that arrays lie in, each with whether its batch has been delivered.
_leases: weakref.WeakKeyDictionary[Block, Callable[[], object]] = weakref.WeakKeyDictionary()


def block_size(size: int) -> int:
    return -(-max(size, 1) // mmap.PAGESIZE) * mmap.PAGESIZE


def scratch_size(size: int) -> int:
    """Scratch differs for every image. Four sizes an octave let blocks be used again."""
    step = 1 << max(size.bit_length() - 3, 0)
    return block_size(-(-size // step) * step)


class Block:
    # Set if it is kept for one field of the batches that go to a device. Only such a block is pinned.
    field: Hashable | None = None
    pin: Pin | None = None
    # The field of a batch that it last held, and the shape of its rows.
    last_use: Hashable | None = None

    def __init__(self, memory: NDArray[np.uint8], offset: int | None = None) -> None:
        self.bytes = memory
        self.size = memory.nbytes
        self.address: int = memory.__array_interface__["data"][0]
        # Its place in the shared file, if worker processes can reach it.
        self.offset = offset

    def __del__(self) -> None:
        if self.pin:
            self.pin.undo()


class Lease:
    """The base of every array and tensor over a block. The block is recycled when the last one goes."""

    def __init__(self, pool: Pool, block: Block, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.pool, self.block = pool, block
        self.leased_bytes = block.size
        # What a block for a device has beyond the array, so that larger batches fit it too.
        needed = block_size(math.prod(shape) * dtype.itemsize)
        self.spare_bytes = 0 if block.field is None else block.size - needed
        self.__array_interface__ = block.bytes.__array_interface__ | {"shape": shape, "typestr": dtype.str}
        del self.__array_interface__["descr"]

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if hasattr(self, "block") and not is_finalizing():
            self.pool.put(self.block)


def lease_of(array: NDArray[Any]) -> Lease | None:
    owner: object = root_of(array).base
    return owner if isinstance(owner, Lease) else None


class Pool:
    """One loader's blocks. Taking and returning one needs no lock, since any thread may drop a batch."""

    def __init__(self, free_bytes: Callable[[], int], is_locked: Callable[[], bool]) -> None:
        """`is_locked` says whether the calling thread holds the budget's lock."""
        self.used = self.peak = self._busiest = 0
        self.is_locked = is_locked
        # Whether batches go to a device from pinned blocks.
        self.pins = False
        # Whether those get room to grow. They do until a batch has needed that room for something else.
        self.leaves_room = True
        # By field: the size of a new block.
        self._field_sizes: dict[Hashable, int] = {}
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
        return next(
            (block for block in self._idle_of(None) if block.size == size and self._remove(block)), None
        )

    def take_for_batch(self, use: Hashable | None, size: int) -> Block:
        """A batch with another number of rows, such as an epoch's last, takes the place of an earlier one."""
        if not (block := self.take_idle(size)):
            earlier = (each for each in self._idle_of(None) if each.last_use == use)
            if use is not None and (replaced := next(earlier, None)):
                self._remove(replaced)
            block = self.new_block(size)
        block.last_use = use
        return block

    def take_for_field(self, field: Hashable, size: int, most: int) -> Block:
        """A block of `size` to `most` bytes. Pinning is slow, so batches of unequal size share blocks."""
        idle = sorted(self._idle_of(field), key=lambda block: (not block.pin, block.size))
        if block := next((each for each in idle if size <= each.size <= most and self._remove(each)), None):
            return block
        if idle:
            self._remove(idle[-1])  # the new one takes its place
        if size > self._field_sizes.setdefault(field, size):
            self._field_sizes[field] = block_size(size * 3 // 2)
        # One huge batch is no reason to make every later block as large.
        block = self.new_block(min(self._field_sizes[field], 8 * size, most - most % mmap.PAGESIZE))
        block.field = field
        return block

    def _idle_of(self, field: Hashable | None) -> Iterator[Block]:
        """From the latest."""
        return (each for each in self._idle[::-1] if each.field == field and self._can_reuse(each))

    def _can_reuse(self, block: Block) -> bool:
        """Workers cannot reach one from before they started, or one that a fork has made private."""
        return (block.offset is None) == (self.shared is None)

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
        if block.offset is not None or block.field is not None:
            _leases[block] = is_delivered
        return np.asarray(Lease(self, block, shape, dtype))

    def put(self, block: Block) -> None:
        _leases.pop(block, None)
        if not self._closed and self._can_reuse(block) and block.size <= self._free_bytes():
            self._idle.append(block)
            # A large budget is no reason to keep much more than was ever needed at once.
            self.trim(self._busiest + max(block.size, self._busiest // 2) + _IDLE_SLACK - self.used)

    def trim(self, most: int) -> int:
        """Free idle blocks, the pinned ones last, until at most that many bytes are left. Returns those."""
        left = self.idle_bytes
        while (left > most or len(self._idle) > _MOST_IDLE_BLOCKS) and (idle := self._idle[:]):
            oldest = next((block for block in idle if not block.pin), idle[0])
            left -= oldest.size * self._remove(oldest)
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
    """A child would lack delivered batches that are pinned, and see those in shared memory change."""
    for reference in _leases.keyrefs():
        if (block := reference()) and _leases.get(block, bool)():
            if pin := block.pin:
                block.pin = None
                pin.undo_now()
            if block.offset is not None:
                block.offset = None
                block.bytes.base.make_private()  # type: ignore[union-attr]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_leases.clear)
