"""The context in the loader's own process, which charges a job's account and waits for room."""

from __future__ import annotations

import math
import mmap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic, sleep
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.context import Cancelled, Head, PassName
from headrace.core.errors import BudgetError, add_note
from headrace.core.libc import return_freed_memory
from headrace.core.nest import Path, field_name
from headrace.core.sizes import MiB
from headrace.engine.execute.context import CANCEL, SLOT, TaskContext
from headrace.engine.memory.budget import DoesNotFit
from headrace.engine.memory.buffers import SMALLEST_POOLED, Block, block_size, scratch_size
from headrace.engine.schedule.job import Job
from headrace.engine.schedule.overflow import batch_overflow, scratch_overflow
from headrace.engine.schedule.scheduler import Scheduler

# What malloc keeps of less than this is small beside any budget that holds it.
_WORTH_RETURNING = 8 * MiB
# A block of this size takes longer than that to make.
_WORTH_AWAITING, _HANDOVER_SECONDS = 16 * MiB, 0.005


class LocalContext(TaskContext):
    job: Job

    def __init__(self, scheduler: Scheduler, epoch: int, pass_name: PassName) -> None:
        super().__init__(scheduler.settings.seed, epoch, pass_name)
        self._scheduler = scheduler
        self._lock = scheduler.budget.lock
        self.is_blocked = self.may_write_rows = False
        self.blocked_seconds = 0.0
        self._scratch = self.pulses = 0

    @property
    def storage(self) -> LocalContext:  # type: ignore[override]
        return self

    def head(self, url: str, slot: int | None = None, gave_up: Callable[[], bool] = bool) -> Head | None:
        slot, ahead, job = self.progress[SLOT] if slot is None else slot, self._scheduler.read_ahead, self.job
        if ahead is None or slot < 0:
            return None
        return ahead.take(
            *job.work.record(slot), url, lambda: job.account.closed or self.progress[CANCEL] or gave_up()
        )

    def stamp(self, url: str, slot: int | None = None) -> Any:
        slot = self.progress[SLOT] if slot is None else slot
        if (ahead := self._scheduler.read_ahead) is None:
            raise Cancelled
        return ahead.stamp(self.job.work.record(slot)[1] if slot >= 0 else None, url)

    def pulse(self) -> None:
        self.pulses += 1

    @contextmanager
    def scratch(self, size: int, unseen: int = 0, kept: int = 0) -> Iterator[NDArray[np.uint8]]:
        pool, size, blocks = self.job.account.pool, scratch_size(size), []

        def take() -> None:
            blocks.append(pool.take_idle(size))
            self._use_scratch(size + unseen + kept)

        try:
            self.figures.times[self.stage.name] -= self._with_room(size + unseen + kept, take)
        except DoesNotFit as error:
            raise scratch_overflow(self.job, error.needed) from None
        block = blocks[0] or pool.new_block(size)
        try:
            yield block.bytes
        finally:
            if unseen >= _WORTH_RETURNING:
                return_freed_memory(unseen)
            with self._lock:
                self.release_scratch(leaving=kept)
                pool.put(block)

    def spare_bytes(self, most: int) -> int:
        account = self.job.account
        return min(most, (account.ceiling - self.held) // (4 * max(self._scheduler.settings.workers, 1)))

    def column(self, path: Path, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any] | None:
        self.may_write_rows = True  # before the check: giving a thread up does the two in the other order
        if self.progress[CANCEL]:
            raise Cancelled
        return super().column(path, shape, dtype)

    def add_column(self, path: Path, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        columns = self.columns
        assert columns is not None
        try:
            self.allocate((columns.rows, *shape), dtype, columns.arrays, path, is_field=True)
        except BudgetError as error:
            add_note(error, f"headrace: in {field_name(path)}, this sample is {dtype} of shape {shape}")
            raise

    def allocate(
        self,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        into: dict[Any, Any],
        key: Any,
        is_field: bool = False,
    ) -> None:
        """Put an array that is charged to the job under that key, unless another thread does so first.

        `is_field` says that the key names a field of the batch. A worker that keeps its job sends only those.
        """
        account, size = self.job.account, math.prod(shape) * dtype.itemsize
        pool, is_pooled = account.pool, size >= SMALLEST_POOLED or bool(account.pool.shared)
        is_for_device = pool.pins and size >= SMALLEST_POOLED and (is_field or self.job.is_kept)

        def take() -> None:
            block: Block | None
            if is_for_device:
                spare = account.spare_beside(size) if pool.leaves_room else 0
                block = pool.take_for_field(key, size, size + spare)
                account.unneeded += block.size - size
                account.use_at_once(block.size)
            else:
                use = (key, shape[1:]) if is_field else None
                block = pool.take_for_batch(use, block_size(size)) if is_pooled else None
                account.use(size)
            into[key] = pool.lease(block, shape, dtype, delivery.__len__) if block else np.empty(shape, dtype)

        size, delivery = block_size(size) if size >= SMALLEST_POOLED else size, self.job.delivery
        if pool.shared and size >= _WORTH_AWAITING:
            self._await_handover(size)
        self._for_batch(size, take, False, lambda: key not in into)

    def _await_handover(self, size: int) -> None:
        """A loop drops its batch just after it gets the next. That block saves making one more."""
        scheduler, pool, deadline = self._scheduler, self.job.account.pool, monotonic() + _HANDOVER_SECONDS
        while pool.idle_bytes < size and monotonic() < deadline:
            with self._lock:
                is_coming = scheduler.consumer_waiting and scheduler.can_take()
            if pool.lent_bytes + is_coming * size < 2 * size - mmap.PAGESIZE:
                return
            sleep(_HANDOVER_SECONDS / 20)

    @property
    def held(self) -> int:
        return self.job.account.used - self.job.account.scratch

    def grow(self, size: int) -> None:
        self._for_batch(size, lambda: self.job.account.use(size), still_growing=True)

    def expect(self, size: int) -> None:
        self._with_room(min(size, self.job.account.ceiling - self.held), lambda: None)

    def hold(self, total: int) -> None:
        self.end_sample()
        if (more := total - self.held) > 0:
            self._for_batch(more, lambda: self.job.account.use(more), still_growing=False)
        else:
            with self._lock:
                self.job.account.release(-more)

    def end_sample(self) -> None:
        self.may_write_rows = False
        if self._scratch:
            with self._lock:
                self.release_scratch()

    def set_aside(self, wanted: int, needed: int = 0, for_batch: bool = False) -> int:
        """Scratch for a worker elsewhere: all that is `wanted`, or at least what is `needed`."""
        self.end_sample()
        while True:
            size = max(needed, min(wanted, self.job.account.ceiling - self.held))
            try:
                self._with_room(size, lambda: self._use_scratch(size))  # noqa: B023
                return size
            except DoesNotFit as error:
                if size == needed and for_batch:
                    raise self.fatal(batch_overflow(self.job, 2 * error.needed, False)) from None
                if size == needed:
                    raise scratch_overflow(self.job, error.needed) from None

    def release_scratch(self, leaving: int = 0) -> None:
        """The lock is held."""
        if (size := self._scratch - leaving) > 0:
            self._scratch = leaving
            self.job.account.release(size, scratch=True)

    def _use_scratch(self, size: int) -> None:
        self.job.account.use(size, scratch=True)
        self._scratch += size

    def _for_batch(
        self, size: int, action: Callable[[], object], still_growing: bool, is_needed: Any = lambda: True
    ) -> None:
        try:
            self._with_room(size, action, is_needed)
        except DoesNotFit as error:
            raise self.fatal(batch_overflow(self.job, error.needed, still_growing)) from None

    def _with_room(self, size: int, action: Callable[[], object], is_needed: Any = lambda: True) -> float:
        """Returns the seconds that it had to wait."""
        account = self.job.account
        with self._lock:
            if self.progress[CANCEL] or account.closed:
                raise Cancelled
            total = account.used + size
            if total <= account.ceiling and (total <= account.reserved or account.try_reserve(total)):
                if is_needed():
                    action()
                return 0.0
            self.release_scratch()  # waiting while holding it could deadlock
        self.is_blocked = True
        try:
            waited = account.with_room(size, action, is_needed)
        finally:
            self.is_blocked = False
        self.blocked_seconds += waited
        return waited
