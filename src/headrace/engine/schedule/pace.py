"""How much work to hand out at once, and how far to run ahead, judged by the jobs so far.

None of this affects what is delivered.
"""

from __future__ import annotations

import sys

from headrace.core.sizes import MiB
from headrace.engine.memory.buffers import SMALLEST_POOLED
from headrace.engine.settings import Settings

# Long enough that a worker seldom needs the GIL, short enough to share a batch among workers.
_THREAD_TASK_SECONDS = 0.08
_LARGEST_TASK = 512
_LIGHT_SECONDS = 15e-6
_READY_BATCHES, _MOST_JOBS = 3, 256
# Small jobs may run further ahead, so that threads wake each other less often.
_SMALL_JOBS, _SMALL_JOBS_BYTES = 16, 4 * MiB


class Pace:
    def __init__(
        self, settings: Settings, remote_seconds: float | None, limit: int, share: int, pins: bool
    ) -> None:
        """`remote_seconds` is how long a task should be, if it is done elsewhere."""
        self._pins = pins
        self._workers, self._ahead = max(settings.workers, 1), settings.ahead
        self.is_remote = remote_seconds is not None
        self._task_seconds = remote_seconds or _THREAD_TASK_SECONDS
        # A task that has run this long hands back its other samples, so that idle workers can help.
        self.longest_task = 3 * self._task_seconds
        self._limit, self._share = limit, share
        # A stream's samples cannot be taken back, so a paused reader leaves room for the next.
        self._ahead_bytes = min(limit // 3, 256 * MiB)
        self.task_size = 1
        self._largest_task = min(_LARGEST_TASK, (self._ahead or sys.maxsize) // (2 * self._workers))
        # Whether samples are so quick that a second thread would only fight the first for the GIL.
        self.light = False
        # The most that a run of single samples should hold.
        self.run_bytes = min(limit // 64, 2 * MiB)
        # What a job is expected to need at its fullest, once one has finished.
        self.peak: int | None = None
        self._result_bytes = self._slow_tasks = 0

    def saw_task(self, samples: int, seconds: float) -> None:
        fitting = int(self._task_seconds * samples / max(seconds, 1e-9))
        self.task_size = max(1, min(fitting, 4 * self.task_size, self._largest_task))
        # One slow task proves little: the thread may have lost the GIL in the middle of it.
        self._slow_tasks = self._slow_tasks + 1 if seconds > _LIGHT_SECONDS * (samples + 4) else 0
        self.light = not self.is_remote and self._slow_tasks < (3 if self.light else 1)

    def saw_job(self, peak: int, result_bytes: int) -> None:
        self.peak = max(peak, (self.peak or 0) * 3 // 4)
        self._result_bytes = max(result_bytes, self._result_bytes * 3 // 4)

    def samples_for(self, batch_size: int) -> int:
        """For one task: few enough that the batches which fit the budget keep every worker busy."""
        at_once = max(self._limit // (self.peak or self._limit) - 1, 1)
        return max(min(self.task_size, batch_size * at_once // self._workers), 1)

    def depth(self, shape: tuple[int, bool] | None) -> int:
        """How many jobs may exist at once, given a batch's size and whether one worker makes all of it."""
        batch_size, is_whole = shape or (0, False)
        each = batch_size if is_whole else max(min(self.task_size, batch_size // 2), 2)
        busy = -(-each * self._workers // (batch_size or 1))
        size = max(self._result_bytes, 1)
        if self._ahead:
            jobs = min(
                self._ahead // self.task_size, self._ahead_bytes // size if self.peak else busy, _MOST_JOBS
            )
            return max(jobs, self._workers)
        if self.peak is None:
            return (busy if is_whole or not batch_size else -(-2 * self._workers // batch_size)) + 1
        is_pinned = self._pins and size >= SMALLEST_POOLED  # each one ahead would need a block pinned
        wanted = max(busy + _READY_BATCHES, 0 if is_pinned else min(_SMALL_JOBS, _SMALL_JOBS_BYTES // size))
        return max(1 if batch_size else self._workers, min(wanted, self._share // size))
