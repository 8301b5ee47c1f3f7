"""Keeps the stages' notes in whatever the budget can spare. Its methods expect the budget's lock."""

from __future__ import annotations

import mmap
import sys

import numpy as np

from headrace.cache import notes
from headrace.engine.memory.budget import LAST, Account, Budget
from headrace.engine.memory.buffers import Pool, block_size
from headrace.engine.memory.shared_file import give_back

# Notes leave room for this many jobs, and never take more than half of the budget.
_JOBS_FIRST = 3


class NoteStore:
    def __init__(self, budget: Budget, pool: Pool) -> None:
        self.account = Account(budget, pool, None, LAST, block_size(budget.limit // 2))
        self.table: memoryview | None = None
        # Its offset in the shared file and its size, if worker processes can reach it.
        self.place: tuple[int, int] | None = None
        # Whether a note has been done without for lack of room.
        self.is_full = False
        budget.note_stores.append(self)

    def for_task(self, job_bytes: int | None, ceiling: int) -> notes.TaskNotes:
        """`ceiling` is what a stream's windows and readers leave of the budget."""
        budget = self.account.budget
        most = min(budget.limit // 2, ceiling - _JOBS_FIRST * (job_bytes or 0))
        taken, slack = sum([store.account.used for store in budget.note_stores]), budget.limit // 256
        return notes.TaskNotes(self.table, taken + slack < most and budget.reserved + slack < budget.limit)

    def keep(self, task_notes: notes.TaskNotes) -> None:
        account, budget = self.account, self.account.budget
        self.is_full |= task_notes.wanted_room
        if not task_notes.new or account.closed or not (table := self.table or self._map()):
            return
        start = end = account.used or notes.first_offset(len(table))
        most, new = min(len(table), account.used + budget.limit - budget.reserved), []
        for entry in task_notes.new.items():
            if end + (size := len(entry[1]) + notes.TAIL_BYTES) > most:
                self.is_full = True
                break
            new.append(entry)
            end += size
        if new and account.try_use(end - account.used):
            notes.push(table, start, new)

    def shed(self, wanted: int) -> int:
        """Forget the latest notes, about that many bytes of them. Returns how many it did."""
        table, before = self.table, self.account.used
        if table is None or wanted <= 0 or not before:
            return 0
        end, self.is_full = before, True
        if wanted >= before - notes.first_offset(len(table)):
            self.table, self.place, end = None, None, 0
        while self.table and end > before - wanted:
            end = notes.pop(table, end)
        if sys.platform == "linux":
            give_back(np.frombuffer(table, np.uint8)[block_size(end) if end else 0 :])
        self.account.release(before - end)
        return before - end

    def close(self) -> None:
        self.table = self.place = None
        self.account.close()
        self.account.budget.note_stores = [s for s in self.account.budget.note_stores if s is not self]

    def _map(self) -> memoryview | None:
        size, shared = self.account.ceiling, self.account.pool.shared
        try:
            if shared:
                array, offset = shared.allocate(size)
                self.table, self.place = array.data, (offset, size)
            else:
                self.table = memoryview(mmap.mmap(-1, size))
        except (OSError, MemoryError):
            self.is_full = True
        return self.table
