"""Puts a sample's large arrays into their rows of the batch, in a worker thread or process."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from headrace.core.context import Context, Loan
from headrace.core.footprint import is_numeric, weigh
from headrace.core.nest import Path, map_leaves
from headrace.core.sizes import KiB
from headrace.core.tensors import to_array
from headrace.engine.columns import Columns
from headrace.plan.stages import REJECTED, PlannedStage

# Smaller arrays are cheaper to stack at the end than to place one by one.
_SMALLEST_PLACED = 16 * KiB
# After a small sample, one made this quickly is taken for as small: it had no time to fill much memory.
# The batch is weighed in any case.
_SMALL, _QUICK_SECONDS = 2 * KiB, 10e-6

# The board is a few integers in shared memory, which outlive a worker process that dies.
SLOT, STAGE, CANCEL = range(3)


class Placement(Context, ABC):
    stage = PlannedStage(lambda sample: sample, 0, "batch")  # until one runs
    columns: Columns | None = None
    # An error such as that of a batch that cannot fit: no reason to drop the sample that met it.
    fatal_error: Exception | None = None
    has_room = wanted_room = False

    def __init__(self, seed: int, epoch: int) -> None:
        super().__init__(seed, epoch)
        self.slot = 0
        self.clock = 0.0
        # Where a worker process shows its progress.
        self.board: Any = [0] * 3
        self._stages: tuple[PlannedStage, ...] = ()
        self._batched = False
        self._small_size = 0
        self.times: defaultdict[str, float] = defaultdict(float)
        self.parts: defaultdict[tuple[str, str], float] = defaultdict(float)
        self.notices: set[str] = set()
        self.new_notes: list[tuple[bytes, bytes]] = []
        self.deferred: list[tuple[Any, Loan]] = []
        self._borrowed: Loan | None = None
        self._written: tuple[str, NDArray[Any]] | None = None

    @abstractmethod
    def add_column(self, path: Path, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        """See to it that `columns` has that field, with rows of this shape unless it exists already."""

    def row(self, path: Path, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any] | None:
        if self.columns is None:
            return None
        if path not in self.columns.arrays:
            self.add_column(path, shape, dtype)
        return self.columns.row(path, self.slot, shape, dtype)

    def output(self, maker: object, field: str, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        if self.columns and self._stages[-1:] == (self.stage,) and self.stage.fn is maker:
            row = self.row((field,), shape, np.dtype(dtype))
            if row is not None:
                self._written = field, row
                return row
        return np.empty(shape, dtype)

    def stacked(self, values: Sequence[Any]) -> NDArray[Any] | None:
        return self.columns.stacked(values) if self.columns and self.columns.arrays else None

    def note(self, key: bytes, data: bytes) -> None:
        if self.has_room:
            self.new_notes.append((key, data))
        else:
            self.wanted_room = True

    def field_only_read_next(self) -> str | None:
        following = self._stages[self._stages.index(self.stage) + 1 :] if self.stage in self._stages else ()
        return getattr(following[0].fn, "only_reads", None) if following else None

    def may_defer(self) -> bool:
        return self._written is not None and self._borrowed is not None

    def defer(self, run_all: Callable[[tuple[Any, ...]], None], job: Any) -> None:
        if not (loan := self._borrowed) or job[0] is not loan.array:
            run_all((job,))
            return
        self._run_all, self._deferring_stage, self._borrowed = run_all, self.stage.name, None
        self.deferred.append((job, loan))

    def run_deferred(self) -> None:
        """Call it before any finished sample is reported."""
        deferred, began = list(self.deferred), perf_counter()
        self._run_all(tuple(job for job, _ in deferred))
        for job, loan in deferred:
            if not loan.is_intact():
                self._run_all(((loan.replacement(), *job[1:]),))
        self.deferred.clear()
        self.clock = perf_counter()
        self.times[self._deferring_stage] += self.clock - began
        self.parts[self._deferring_stage, "transform"] += self.clock - began

    def fatal(self, error: Exception) -> Exception:
        self.fatal_error = error
        return error

    def notice(self, text: str) -> None:
        self.notices.add(text)

    def spent(self, part: str, seconds: float) -> None:
        self.parts[self.stage.name, part] += seconds

    def start_task(self, batched: bool) -> None:
        self._batched, self._small_size, self.clock = batched, 0, perf_counter()

    def process(self, value: Any, stages: tuple[PlannedStage, ...]) -> tuple[Any, int]:
        """Run one sample through its stages. Returns it, and its size apart from rows of the batch.

        Tiny samples spend most of their time here, so `PlannedStage.apply` is written out.
        """
        began = last = self.clock
        self._stages = stages
        for stage in stages:
            self.stage = stage
            self.stage_number = self.board[STAGE] = stage.number
            self.generator = self.dice = None
            result = self._run_on_loan(value, self.loan) if self.loan else stage.fn(value)
            value = stage.outcome(value, result) if result is None or stage.is_filter else result
            now = perf_counter()
            self.times[stage.name] += now - last
            last = now
            if value is REJECTED:
                break
        self.clock = last
        if value is REJECTED:
            return value, 0
        if self._small_size and last - began < _QUICK_SECONDS and stages and not self._written:
            return value, self._small_size
        self._small_size = 0
        value, size = self.keep(value)
        self.clock = perf_counter()
        return value, size

    def _run_on_loan(self, value: Any, loan: Loan) -> Any:
        self.loan, self._borrowed = None, loan
        try:
            result = self.stage.fn(value)
            if not self._borrowed or loan.is_intact():  # a job that is deferred is checked when it is done
                return result
        finally:
            self._borrowed = None
        self.generator = self.dice = None
        return self.stage.fn(value | {loan.field: loan.replacement()})

    def keep(self, sample: Any) -> tuple[Any, int]:
        """Move a finished sample's large arrays into the batch. Returns it, and the size of the rest."""
        if self._written:
            (field, row), self._written = self._written, None
            if type(sample) is dict and sample.get(field) is row:
                rest, size = self.keep({**sample, field: None})
                rest[field], self._small_size = row, 0
                return rest, size
        sample, size = weigh(sample)
        if size < _SMALL and self._batched:
            self._small_size = size
        if size < _SMALLEST_PLACED or not self.columns:
            return sample, size
        placed = []

        def place(path: Path, leaf: Any) -> Any:
            array = leaf if type(leaf) is np.ndarray else to_array(leaf)
            if array is None or array.nbytes < _SMALLEST_PLACED or not is_numeric(array):
                return leaf
            row = self.row(path, array.shape, array.dtype)
            if row is None:
                return leaf
            row[...] = array
            placed.append(array.nbytes)
            return row

        return map_leaves(place, sample), max(size - sum(placed), 0)

    def forget_task(self) -> None:
        self._written = self.fatal_error = self.columns = self.loan = None
        self._stages = ()
        self.deferred.clear()
