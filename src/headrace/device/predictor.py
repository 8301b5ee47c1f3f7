"""A step's timeline at any batch size: traced if possible, and otherwise from small batches."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from headrace.core.errors import add_note, printable
from headrace.device.backend import Workload, backend_for, is_program
from headrace.device.ledger import Ledger
from headrace.device.timeline import Timeline, extrapolate

# Batch norm may refuse a single sample.
MEASURED_SIZES = (2, 4)
LARGEST_BATCH = 1 << 24


class Predictor:
    def __init__(self, workload: Workload, size: int, must_trace: bool = False) -> None:
        self.workload = workload
        self.why_measured: str | None = None
        self._backend = backend_for(workload.model)
        self._ledgers: dict[int, Ledger] = {}
        self._timelines: dict[int, Timeline] = {}
        try:
            self.ledger(max(size, 2) if size == 1 and not is_program(workload.model) else size)
        except Exception as error:
            if must_trace or is_program(workload.model):
                raise
            # A real mistake in the model comes up again, with its own traceback, when it really runs.
            self.why_measured = printable(f"{type(error).__name__}: {error}".strip().split("\n")[0][:160])
        if self.why_measured:
            self._measured = {small: self._backend.measure(workload, small) for small in MEASURED_SIZES}

    def varied(self, size: int, **changes: Any) -> Predictor:
        return Predictor(replace(self.workload, **changes), size, must_trace=not self.why_measured)

    def ledger(self, size: int) -> Ledger:
        if size not in self._ledgers:
            self._ledgers[size] = self._backend.trace(self.workload, size)
        return self._ledgers[size]

    def timeline(self, size: int) -> Timeline:
        if size not in self._timelines:
            self._timelines[size] = (
                extrapolate(self._measured, size) if self.why_measured else self._traced(size)
            )
        return self._timelines[size]

    def _traced(self, size: int) -> Timeline:
        try:
            return self.ledger(size).timeline()
        except Exception as error:
            if size > 1:
                add_note(
                    error, f"while tracing a batch of {size}: does the model work at only one batch size?"
                )
                raise
        return extrapolate({small: self.timeline(small) for small in MEASURED_SIZES}, size)


def largest_fitting(
    timeline: Callable[[int], Timeline], room: int, start: int, most: int = LARGEST_BATCH
) -> int:
    """The largest size whose peak is within `room`, or 0. Traces are slow, so it guesses where to look."""
    fitting, too_large = 0, most + 1
    seen: dict[int, Timeline] = {}
    size = min(start, most)
    while True:
        seen[size] = timeline(size)
        if seen[size].peak <= room:
            fitting = size
        else:
            too_large = size
        if too_large - fitting == 1:
            return fitting
        if len(seen) == 1:
            size = int(size * room / seen[size].peak)
        elif len(seen) < 8:
            known = dict(list(seen.items())[-2:])
            size = _bisect(known, room, fitting, too_large)
        else:  # far from straight
            size = min(2 * fitting + 1, (fitting + too_large) // 2)
        size = min(max(size, fitting + 1), too_large - 1)


def _bisect(known: dict[int, Timeline], room: int, fitting: int, too_large: int) -> int:
    while too_large - fitting > 1:
        middle = (fitting + too_large) // 2
        fitting, too_large = (
            (middle, too_large) if extrapolate(known, middle).peak <= room else (fitting, middle)
        )
    return fitting
