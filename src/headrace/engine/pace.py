"""How much work to hand out at once, and how far to run ahead, judged by the jobs so far.

None of this affects what is delivered.
"""

from __future__ import annotations

import sys

from headrace.core.sizes import MiB
from headrace.engine.settings import Settings

# Long enough to hide the cost of claiming a task, short enough to share a batch among workers.
_TASK_SECONDS = {"processes": 0.03, "ray": 0.2}
_THREAD_TASK_SECONDS = 0.004
_LARGEST_TASK = 512
_LIGHT_SECONDS = 15e-6
_READY_BATCHES, _MOST_JOBS = 3, 256
# Small jobs may run further ahead, so that threads wake each other less often.
_SMALL_JOBS, _SMALL_JOBS_BYTES = 16, 4 * MiB


class Pace:
    def __init__(self, settings: Settings, remote: bool, limit: int, share: int) -> None:
        self._workers = max(settings.workers, 1)
        self._remote = remote
        self._ahead = settings.ahead
        self._task_seconds = _TASK_SECONDS[settings.executor] if remote else _THREAD_TASK_SECONDS
        self._on_ray = remote and settings.executor == "ray"
        # The most that one Ray task should send back.
        self.remote_bytes = limit // (4 * self._workers)
        self._share = share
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
        self._slow_tasks = self._slow_tasks + 1 if seconds > _LIGHT_SECONDS * (samples + 2) else 0
        self.light = not self._remote and self._slow_tasks < (3 if self.light else 1)

    def saw_job(self, peak: int, result_bytes: int) -> None:
        self.peak = max(peak, (self.peak or 0) * 3 // 4)
        self._result_bytes = max(result_bytes, self._result_bytes * 3 // 4)

    def depth(self, batch_size: int | None) -> int:
        """How many jobs may exist at once."""
        # Ray's tasks are long, so keeping its workers busy takes more batches.
        each = max(self.task_size, 2) if self._on_ray and batch_size else 2
        busy = -(-each * self._workers // (batch_size or 1))
        size = max(self._result_bytes, 1)
        if self._ahead:
            jobs = min(
                self._ahead // self.task_size, self._ahead_bytes // size if self.peak else busy, _MOST_JOBS
            )
            return max(jobs, self._workers)
        if self.peak is None:
            return busy + 1
        wanted = max(busy + _READY_BATCHES, min(_SMALL_JOBS, _SMALL_JOBS_BYTES // size))
        return max(1 if batch_size else self._workers, min(wanted, self._share // size))
