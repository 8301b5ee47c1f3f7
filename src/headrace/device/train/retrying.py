"""Running a batch in ever smaller micro-batches, until they fit."""

from __future__ import annotations

import contextlib
import gc
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from headrace.core.errors import add_note, log
from headrace.device.backend import Runtime, TooFewValues
from headrace.device.batches import Samples
from headrace.device.explaining.explanation import OutOfMemory, explain
from headrace.device.explaining.messages import UNCHANGED, causes, is_out_of_memory
from headrace.device.layouts import Ambiguous, Layouts
from headrace.device.parts import leaves_of
from headrace.device.train.sizing import Sizing, pieces

Result = TypeVar("Result")


@dataclass
class Attempt:
    """One pass over a batch, which knows how far it has come."""

    batch: Any
    samples: Samples | None  # None if they cannot be counted
    why_whole: str | None  # why the batch cannot be split
    size: int
    start: int = 0
    keeps_outputs: bool = False

    @property
    def lengths(self) -> list[int]:
        return [stop - start for start, stop in pieces(self.samples.count if self.samples else 1, self.size)]

    def __iter__(self) -> Iterator[tuple[Any, float]]:
        """Each micro-batch, and its share of the samples."""
        if self.samples is None:
            yield self.batch, 1.0
            return
        for start, stop in pieces(self.samples.count, self.size):
            self.start = start
            yield self.samples.take(start, stop), (stop - start) / self.samples.count


class Retrier:
    """For one series of batches: those of training, or those of evaluation."""

    def __init__(self, runtime: Runtime, ceiling: int | None, lists: str | None) -> None:
        self._runtime, self._sizing, self._layouts = runtime, Sizing(ceiling), Layouts(lists)
        self._must_split, self._has_warned = ceiling is not None, False
        self._why_never: str | None = None
        self.micro_batch: int | None = None
        self.retries = 0

    def run(self, batch: Any, work: Callable[[Attempt], Result], undo: Callable[[], None]) -> Result:
        samples, why_whole = self._find_samples(batch)
        count = samples.count if samples else 1
        versions = self._versions(batch)
        size = first_try = count if why_whole else self._sizing.first_try(count)
        while True:
            attempt = Attempt(batch, samples, why_whole, size)
            largest = attempt.lengths[0]
            try:
                with self._runtime.watching_batch_norm() if size < count else contextlib.nullcontext():
                    result = work(attempt)
                break
            except Exception as error:
                if not is_out_of_memory(error):
                    undo_after(error, self._runtime, undo, keep_frames=True)
                    if size < count:
                        _blame_the_split(error, count, largest, ran_out=size < first_try)
                    raise
                undo_after(error, self._runtime, undo)
                self.retries += 1
                if reason := _why_no_retry(attempt, self._versions(batch) != versions):
                    raise OutOfMemory(f"{reason} {UNCHANGED}", explain(error)) from error
            size = -(-largest // 2)
        if size < first_try and not self._sizing.is_probe(first_try):
            log.warning("headrace: out of memory; ran a batch of %d in micro-batches of %d", count, largest)
        if not why_whole:
            self._sizing.record(first_try, size)
        self.micro_batch = largest if samples else None
        return result

    def _find_samples(self, batch: Any) -> tuple[Samples | None, str | None]:
        """One odd batch settles it: in a later one, a field's length may match the samples' by chance."""
        samples, why_whole = None, self._why_never
        if why_whole is None:
            try:
                samples = Samples(batch, self._layouts)
                why_whole = samples.doubt if samples.count > 1 else None
            except ValueError as error:
                if self._must_split:
                    raise ValueError(f"cannot split the batch: {error}") from None
                why_whole = str(error)
                self._why_never = None if isinstance(error, Ambiguous) else why_whole
        if why_whole and not self._has_warned:
            self._has_warned = True
            log.warning("headrace: Step cannot split these batches, and runs them whole: %s", why_whole)
        return samples, why_whole

    def _versions(self, batch: Any) -> list[int]:
        return [
            _fingerprint(leaf) if isinstance(leaf, np.ndarray) else self._runtime.version(leaf)
            for leaf in leaves_of(batch)
        ]


def undo_after(
    error: BaseException, runtime: Runtime, undo: Callable[[], None], keep_frames: bool = False
) -> None:
    """A traceback keeps the attempt's tensors alive. For a user's own error, a debugger will want them."""
    if not keep_frames:
        for cause in causes(error, incidental=True):
            traceback.clear_frames(cause.__traceback__)
        gc.collect()
    runtime.abandon_step(error)
    undo()


def _why_no_retry(attempt: Attempt, batch_changed: bool) -> str | None:
    if attempt.samples is None or attempt.why_whole:
        return f"Memory ran out, and the batch cannot be split: {attempt.why_whole}."
    if attempt.size == 1:
        sample = f"sample {attempt.start} of the {attempt.samples.count}"
        if attempt.keeps_outputs:
            return f"Memory ran out at {sample}, beside the outputs of those before. Return fewer outputs."
        return (
            f"A single sample does not fit: {sample}. It needs smaller inputs, mixed precision or "
            "recomputation."
        )
    if batch_changed:
        return "Memory ran out after loss_fn had changed the batch in place, so it cannot be retried."
    return None


def _fingerprint(array: np.ndarray[Any, Any]) -> int:
    """NumPy counts no writes, and reading it all would slow every step. This sees whole-array arithmetic."""
    return hash(array.flat[:: array.size // 1024 | 1].tobytes())


def _blame_the_split(error: Exception, count: int, size: int, ran_out: bool) -> None:
    split = f"the batch of {count} was split into micro-batches of at most {size}"
    split += ", since larger ones ran out of memory" if ran_out else ""
    if isinstance(error, TooFewValues):
        raise ValueError(
            f"batch norm cannot train on so fine a split: {split}, and {error}. Freeze that layer, use group "
            "norm, or make room for two samples a micro-batch."
        ) from error
    add_note(error, split)
