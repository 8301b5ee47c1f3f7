"""A worker's dealings with the budget: rows of the batch, scratch, and the size of results."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.context import Head
from headrace.core.errors import BudgetError, add_note
from headrace.core.nest import Path, field_name
from headrace.engine.budget import Budget, Cancelled, DoesNotFit
from headrace.engine.buffers import Pool, scratch_size
from headrace.engine.columns import allocate, array_cost
from headrace.engine.job import Job
from headrace.engine.memo import look_up
from headrace.engine.overflow import batch_overflow, scratch_overflow
from headrace.engine.placement import Placement
from headrace.io.read_ahead import ReadAhead


class Workspace(Placement):
    job: Job
    fetcher: ReadAhead | None = None

    def __init__(self, budget: Budget, seed: int, epoch: int) -> None:
        super().__init__(seed, epoch)
        self._lock = budget.lock
        self.blocked = self.abandoned = self.holds_row = False
        self.blocked_seconds = 0.0
        self.scratch_bytes = 0

    @contextmanager
    def scratch(self, size: int, unseen: int = 0, kept: int = 0) -> Iterator[NDArray[np.uint8]]:
        pool, size = self.job.account.pool, scratch_size(size)
        with self._lock:
            self.times[self.stage.name] -= self._make_room_for_scratch(size + unseen + kept)
            block = pool.take_idle(size)
            self._use_scratch(size + unseen + kept)
        try:
            block = block or pool.new_block(size)
            yield block.bytes
        finally:
            with self._lock:
                self.release_scratch(leaving=kept)
                if block:
                    pool.put(block)

    def recall(self, key: bytes) -> bytes | None:
        memory = self.job.account.pool.memo.memory
        return look_up(memory, key) if memory else None

    def read_ahead(self, url: str) -> Head | None:
        return self.head_for(self.slot, url, lambda: self.abandoned)

    def head_for(self, slot: int, url: str, gave_up: Callable[[], bool]) -> Head | None:
        if self.fetcher is None or slot < 0:
            return None
        job = self.job
        return self.fetcher.take(job.work, slot, url, lambda: job.account.closed or gave_up())

    def stamp_ahead(self, url: str) -> tuple[Any] | None:
        return self.stamp_for(self.slot, url)

    def stamp_for(self, slot: int, url: str) -> tuple[Any] | None:
        return (self.fetcher.stamp(self.job.work, slot, url),) if self.fetcher and slot >= 0 else None

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        with self._lock:
            self._make_room_for_batch(array_cost(shape, dtype), False)
            return allocate(self.job.account, shape, dtype)

    def add_column(self, path: Path, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        columns = self.columns
        assert columns is not None
        with self._lock:
            size = array_cost((columns.rows, *shape), dtype)
            try:
                self._make_room_for_batch(size, False, lambda: path in columns.arrays)
            except BudgetError as error:
                add_note(error, f"headrace: in {field_name(path)}, this sample is {dtype} of shape {shape}")
                raise
            if path not in columns.arrays:
                columns.add(self.job.account, path, shape, dtype)

    def row(self, path: Path, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any] | None:
        self.holds_row = True  # before the check: `abandon` does the two in the other order
        if self.abandoned:
            raise Cancelled
        return super().row(path, shape, dtype)

    # The methods below expect the lock to be held.

    def file_notes(self, pool: Pool) -> None:
        while self.new_notes:
            pool.keep_note(*self.new_notes.pop())
        pool.memo.is_full |= self.wanted_room
        self.wanted_room = False

    def hold_scratch(self, wanted: int, needed: int = 0, for_batch: bool = False) -> int:
        """Set aside memory for a worker process: all that is `wanted`, or at least what is `needed`."""
        self.release_scratch()
        account = self.job.account
        while True:
            size = max(needed, min(wanted, account.ceiling - account.used + account.scratch))
            try:
                self._make_room(size)
                break
            except DoesNotFit as error:
                if size == needed and for_batch:
                    self.fatal_error = batch_overflow(self.job, 2 * error.needed, False)
                    raise self.fatal_error from None
                if size == needed:
                    raise scratch_overflow(self.job, error.needed) from None
        self._use_scratch(size)
        return size

    def charge(self, size: int, still_growing: bool = False) -> None:
        self._make_room_for_batch(size, still_growing)
        self.job.account.use(size)

    def expect(self, size: int) -> None:
        """Make room for a guess, as far as there can be any."""
        account = self.job.account
        self._make_room(min(size, account.ceiling - account.used))

    def abandon(self) -> None:
        """Write off a thread that is stuck. Nothing that it does later may reach a batch."""
        self.abandoned = True
        self.release_scratch()
        if self.holds_row and self.job.columns:
            self.job.columns.unsafe = True

    def _make_room_for_scratch(self, size: int) -> float:
        try:
            return self._make_room(size)
        except DoesNotFit as error:
            raise scratch_overflow(self.job, error.needed) from None

    def _use_scratch(self, size: int) -> None:
        self.job.account.use(size, scratch=True)
        self.scratch_bytes += size

    def _make_room_for_batch(
        self, size: int, still_growing: bool, no_longer_needed: Callable[[], bool] = lambda: False
    ) -> None:
        try:
            self._make_room(size, no_longer_needed)
        except DoesNotFit as error:
            self.fatal_error = batch_overflow(self.job, error.needed, still_growing)
            raise self.fatal_error from None

    def _make_room(self, size: int, no_longer_needed: Callable[[], bool] = lambda: False) -> float:
        """Returns the seconds that it had to wait."""
        account = self.job.account
        if self.abandoned or account.closed:
            raise Cancelled
        if account.used + size <= min(account.reserved, account.ceiling):
            return 0.0
        if self.scratch_bytes and not account.try_reserve(account.used + size):
            self.release_scratch()  # waiting while holding it could deadlock
        self.blocked, began = True, perf_counter()
        try:
            account.make_room(size, no_longer_needed)
        finally:
            self.blocked = False
        waited = perf_counter() - began
        self.blocked_seconds += waited
        return waited

    def release_scratch(self, leaving: int = 0) -> int:
        size = max(self.scratch_bytes - leaving, 0)
        if size:
            self.scratch_bytes -= size
            self.job.account.release(size, scratch=True)
        return size
