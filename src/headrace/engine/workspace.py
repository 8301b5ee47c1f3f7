"""A worker's dealings with the budget: rows of the batch, scratch, and the size of results."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from headrace.core.collate import as_numpy
from headrace.core.context import SampleContext
from headrace.core.errors import BudgetError
from headrace.core.footprint import is_tensor, weigh
from headrace.core.nest import Path, map_leaves
from headrace.core.sizes import KiB
from headrace.engine.budget import Budget, Cancelled, DoesNotFit
from headrace.engine.buffers import Block, scratch_size
from headrace.engine.columns import allocate, array_cost
from headrace.engine.job import Job
from headrace.engine.overflow import batch_overflow, scratch_overflow
from headrace.plan.stages import Stage

# Smaller arrays are cheaper to stack at the end than to place one by one.
_SMALLEST_PLACED = 16 * KiB


class Workspace(SampleContext):
    job: Job
    stage = Stage(lambda sample: sample, 0, "batch")  # until one runs
    last_stage: Stage | None = None

    def __init__(self, budget: Budget, seed: int, epoch: int) -> None:
        super().__init__(seed, epoch)
        self._lock = budget.lock
        self.slot = 0
        self.times: defaultdict[str, float] = defaultdict(float)
        self.parts: defaultdict[tuple[str, str], float] = defaultdict(float)
        self.blocked = self.abandoned = self.holds_row = False
        self.blocked_seconds = 0.0
        # The error of a batch that cannot fit: no reason to drop the sample that met it.
        self.overflow: BudgetError | None = None
        self._written: tuple[str, NDArray[Any]] | None = None
        self._scratch_bytes = 0

    def output(self, maker: object, field: str, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        if self.stage is self.last_stage and self.stage.fn is maker and self.job.columns:
            row = self._row((field,), shape, np.dtype(dtype))
            if row is not None:
                self._written = field, row
                return row
        return np.empty(shape, dtype)

    @contextmanager
    def scratch(self, size: int, unseen: int = 0) -> Iterator[NDArray[np.uint8]]:
        account, size = self.job.account, scratch_size(size)
        with self._lock:
            try:
                self.times[self.stage.name] -= self._make_room(size + unseen)
            except DoesNotFit as error:
                raise scratch_overflow(self.job, error.needed) from None
            block = account.pool.take_idle(size)
            account.use(size + unseen, scratch=True)
            self._scratch_bytes = size + unseen
        try:
            block = block or Block(size)
            yield block.bytes
        finally:
            with self._lock:
                self._release_scratch()
                if block:
                    account.pool.put(block)

    def spent(self, part: str, seconds: float) -> None:
        self.parts[self.stage.name, part] += seconds

    def keep(self, sample: Any) -> tuple[Any, int]:
        """Move a finished sample's large arrays into the batch. Returns it, and the size of the rest."""
        if self._written:
            (field, row), self._written = self._written, None
            if type(sample) is dict and sample.get(field) is row:
                rest, size = self.keep({**sample, field: None})
                rest[field] = row
                return rest, size
        sample, size = weigh(sample)
        if size < _SMALLEST_PLACED or not self.job.columns:
            return sample, size

        def place(path: Path, leaf: Any) -> Any:
            nonlocal size
            array = as_numpy(leaf) if is_tensor(leaf) else leaf
            if (
                type(array) is not np.ndarray
                or array.nbytes < _SMALLEST_PLACED
                or array.dtype.kind not in "biufc"
            ):
                return leaf
            row = self._row(path, array.shape, array.dtype)
            if row is None:
                return leaf
            row[...] = array
            size -= array.nbytes
            return row

        return map_leaves(place, sample), max(size, 0)

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        with self._lock:
            self._make_room_for_batch(array_cost(shape, dtype), False)
            return allocate(self.job.account, shape, dtype)

    def forget_sample(self) -> None:
        self._written, self.holds_row = None, False

    # The methods below expect the lock to be held, except `_row`.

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
        self._release_scratch()
        if self.holds_row and self.job.columns:
            self.job.columns.unsafe = True

    def _row(self, path: Path, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any] | None:
        columns = self.job.columns
        assert columns is not None
        self.holds_row = True  # before the check: `abandon` does the two in the other order
        if self.abandoned:
            raise Cancelled
        if path not in columns.arrays:
            with self._lock:
                size = array_cost((columns.rows, *shape), dtype)
                self._make_room_for_batch(size, False, lambda: path in columns.arrays)
                if path not in columns.arrays:
                    columns.add(self.job.account, path, shape, dtype)
        return columns.row(path, self.slot, shape, dtype)

    def _make_room_for_batch(
        self, size: int, still_growing: bool, no_longer_needed: Callable[[], bool] = lambda: False
    ) -> None:
        try:
            self._make_room(size, no_longer_needed)
        except DoesNotFit as error:
            self.overflow = batch_overflow(self.job, error.needed, still_growing)
            raise self.overflow from None

    def _make_room(self, size: int, no_longer_needed: Callable[[], bool] = lambda: False) -> float:
        """Returns the seconds that it had to wait."""
        account = self.job.account
        if self.abandoned or account.closed:
            raise Cancelled
        if account.used + size <= min(account.reserved, account.ceiling):
            return 0.0
        self.blocked, began = True, perf_counter()
        try:
            account.make_room(size, no_longer_needed)
        finally:
            self.blocked = False
        waited = perf_counter() - began
        self.blocked_seconds += waited
        return waited

    def _release_scratch(self) -> None:
        if self._scratch_bytes:
            self.job.account.release(self._scratch_bytes, scratch=True)
            self._scratch_bytes = 0
