"""Small notes that make a stage quicker the next time, kept in whatever the budget can spare."""

from __future__ import annotations

from headrace.engine.budget import Budget

# What Python adds to a note: its header, its key, and a place in the dict.
_OVERHEAD = 200
# Notes leave room for this many jobs, and never take more than half of the budget.
_JOBS_FIRST = 3


class Memo:
    """`notes` may be read without the budget's lock; the methods expect it to be held."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.notes: dict[bytes, bytes] = {}
        self.bytes = 0
        # Whether a note has been done without for lack of room.
        self.is_full = False

    def has_room(self, job_bytes: int | None) -> bool:
        budget = self._budget
        most = min(budget.limit // 2, budget.limit - _JOBS_FIRST * (job_bytes or 0))
        return budget.in_memos < most and budget.reserved < budget.limit - budget.limit // 256

    def add(self, key: bytes, note: bytes) -> None:
        size = len(note) + _OVERHEAD
        if self._budget.reserved + size > self._budget.limit:
            self.is_full = True
        elif key not in self.notes:
            self.notes[key] = note
            self._count(size)
            self._budget.trim()

    def shed(self, wanted: int) -> int:
        """Forget about that many bytes. Returns how many it did."""
        freed = 0
        while freed < wanted and self.notes:
            freed += len(self.notes.popitem()[1]) + _OVERHEAD
        self._count(-freed)
        return freed

    def _count(self, size: int) -> None:
        budget = self._budget
        self.bytes += size
        budget.in_memos += size
        budget.reserved += size
        budget.used += size
