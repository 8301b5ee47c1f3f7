"""The context of a task's stages. Each transport's subclass says where its memory comes from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from headrace.cache.notes import TaskNotes
from headrace.core import generators
from headrace.core.context import Context, PassName
from headrace.core.keys import derive
from headrace.core.nest import Path
from headrace.engine.memory.columns import Columns
from headrace.engine.schedule.task import IDLE, Result, Task
from headrace.plan.stages import PlannedStage

# The places in `progress`. A worker process has it in shared memory, which outlasts a crash.
SLOT, STAGE, CANCEL, STACK_WANTED = range(4)
_NO_STAGE = PlannedStage(lambda sample: sample, 0, "batch")


class Keyed(NamedTuple):
    """The generators that the user's code holds, and what tells its draws from another section's."""

    generators: Sequence[Any]
    salt: int


class TaskContext(Context):
    """By itself it has no budget, and so serves `pipeline[i]` and Ray's workers."""

    notes: TaskNotes | None = None
    columns: Columns | None = None
    # Set if those generators and the global ones are to be keyed by sample.
    keyed: Keyed | None = None
    # Whether Ctrl-C and signal handlers reach this thread.
    is_interruptible = False

    def __init__(self, seed: int, epoch: int, pass_name: PassName | None = None) -> None:
        super().__init__(seed, epoch)
        self.pass_name = pass_name
        self.progress: Any = [IDLE, 0, 0]
        self.stage = _NO_STAGE
        self.last_stage: PlannedStage | None = None
        # An error such as that of a batch that cannot fit: no reason to drop the sample that met it.
        self.fatal_error: Exception | None = None
        self.has_row = self._leaves_remainder = False
        self.tasks_without_groups = 0

    def begin(self, task: Task) -> Result:
        self.result = Result()
        self.figures, self.attempt, self.stage = self.result.figures, task.attempt, _NO_STAGE
        self.figures.notes, self.fatal_error = self.notes, None
        self.batch_position = task.first_position if task.is_batched or task.ending else None
        self._leaves_remainder = task.leaves_remainder
        return self.result

    def key_generators(self, phase: int) -> None:
        assert self.keyed
        key = derive(self.seed, self.epoch, self.position, self.attempt, phase + 2 * self.keyed.salt)
        generators.reseed_global(key)
        generators.reseed(self.keyed.generators, key)

    # For the stages

    def output(
        self, maker: object, field: str | Path, shape: tuple[int, ...], dtype: DTypeLike
    ) -> NDArray[Any]:
        is_last = self.stage is self.last_stage and self.stage.fn is maker and self.progress[SLOT] >= 0
        if is_last and (column := self.column_for(field, shape, dtype)) is not None:
            self.has_row = True
            row: NDArray[Any] = column[self.progress[SLOT]]
            return row
        return np.empty(shape, dtype)

    def leaves_remainder(self, maker: object) -> bool:
        return self._leaves_remainder and self.stage.fn is maker

    def stacked(self, values: Sequence[Any]) -> NDArray[Any] | None:
        return self.columns.stacked(values) if self.columns and self.columns.arrays else None

    def fatal(self, error: Exception) -> Exception:
        self.fatal_error = error
        return error

    def notice(self, text: str) -> None:
        self.figures.notices.add(text)

    def found(self, kind: str, text: str, amount: float = 0) -> None:
        findings = self.figures.findings
        findings[kind, text] = max(amount, findings.get((kind, text), amount))

    def spent(self, part: str, seconds: float) -> None:
        self.figures.parts[self.stage.name, part] += seconds

    # For the task loop

    def column_for(self, field: str | Path, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any] | None:
        return self.column((field,) if isinstance(field, str) else field, shape, np.dtype(dtype))

    def column(self, path: Path, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any] | None:
        if self.columns is None:
            return None
        if path not in self.columns.arrays:
            self.add_column(path, shape, dtype)
        return self.columns.matching(path, shape, dtype)

    def place(self, path: Path, array: NDArray[Any]) -> NDArray[Any] | None:
        """Move a finished sample's large array into the batch."""
        if (column := self.column(path, array.shape, array.dtype)) is None:
            return None
        self.has_row = True
        if array.base is column:
            return array
        row: NDArray[Any] = column[self.progress[SLOT]]
        row[...] = array
        return row

    def drop_columns(self) -> None:
        if self.columns:
            self.columns.arrays = {}

    # For subclasses with a budget

    @property
    def held(self) -> int:
        """The bytes that the job is known to hold."""
        return 0

    def add_column(self, path: Path, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        """See to it that `columns` has that field, with rows of this shape unless it exists already."""

    def grow(self, size: int) -> None:
        """The finished samples take that much more."""

    def expect(self, size: int) -> None:
        """Make room for a guess, as far as there can be any."""

    def hold(self, total: int) -> None:
        """Correct the job's bytes to what it really holds."""

    def end_sample(self) -> None:
        """Give back what `scratch` has kept."""
