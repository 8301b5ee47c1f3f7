"""A step's timeline at any batch size: traced if possible, and otherwise from small batches."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from headrace.core.errors import add_note, printable
from headrace.device.backend import Untraceable, Workload, backend_for, is_program
from headrace.device.explaining.messages import is_out_of_memory
from headrace.device.predict.ledger import Ledger
from headrace.device.predict.timeline import Timeline, extrapolate

LARGEST_BATCH = 1 << 30


class Predictor:
    def __init__(self, workload: Workload, size: int, must_trace: bool = False) -> None:
        self.workload = workload
        self.why_measured: str | None = None
        self._backend = backend_for(workload.model)
        self.ledgers: dict[int, Ledger] = {}
        self.measured: dict[int, Timeline] = {}
        self._timelines: dict[int, Timeline] = {}
        try:
            self.ledger(max(size, 2))  # batch norm may refuse a single sample
        except Exception as error:
            if must_trace or is_program(workload.model):
                raise
            # A real mistake in the model comes up again, with its own traceback, when it really runs.
            self.why_measured = _summary(error)
        if self.why_measured:
            self.measured = self._measure()

    def _measure(self) -> dict[int, Timeline]:
        """Batches of 2 and 4, or of 2 and 1 if 4 are too many."""
        measured = {2: self._backend.measure(self.workload, 2)}
        try:
            return measured | {4: self._backend.measure(self.workload, 4)}
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            self._backend.Runtime(self.workload.model).abandon_step(error)
        return measured | {1: self._backend.measure(self.workload, 1)}

    def varied(self, size: int, **changes: Any) -> Predictor:
        return Predictor(replace(self.workload, **changes), size, must_trace=not self.why_measured)

    def ledger(self, size: int) -> Ledger:
        if size not in self.ledgers:
            self.ledgers[size] = self._backend.trace(self.workload, size)
        return self.ledgers[size]

    def timeline(self, size: int) -> Timeline:
        if size not in self._timelines:
            self._timelines[size] = (
                extrapolate(self.measured, size) if self.why_measured else self._traced(size)
            )
        return self._timelines[size]

    def _traced(self, size: int) -> Timeline:
        samples = self.workload.samples
        if samples and size > samples.largest_to_trace:
            most = int(samples.largest_to_trace)
            return extrapolate({small: self.timeline(small) for small in (most // 2, most)}, size)
        try:
            return self.ledger(size).timeline()
        except Exception as error:
            if size > 1:
                add_note(
                    error, f"while tracing a batch of {size}: does the model work at only one batch size?"
                )
                raise
        return extrapolate({small: self.timeline(small) for small in (2, 3)}, size)


def _summary(error: Exception) -> str:
    line = str(error).strip().partition("\n")[0][:160]
    return printable(line if isinstance(error, Untraceable) else f"{type(error).__name__}: {line}")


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
