"""The iterator that the user holds."""

from __future__ import annotations

import os
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from headrace.core import generators
from headrace.core.context import Cancelled, active
from headrace.engine.run.resources import Resources
from headrace.engine.run.run import Run
from headrace.engine.run.state import Place
from headrace.plan.laps import EpochPart
from headrace.plan.marks import KeyedMark

FORKED = "this iterator's workers stayed in the process that this one forked from: iterate the loader anew"


@dataclass
class Progress:
    """How far one pass has come. A signal handler may read it at any moment."""

    place: Place
    start_run: Callable[[Place], Run]
    run: Run | None = None
    # For a stream whose steps are known.
    parts: tuple[EpochPart, ...] = ()
    # For a stream that resumes without replay: what a state needs after that many steps.
    marks_after: Callable[[int], Sequence[KeyedMark]] = lambda steps: ()

    @property
    def completed(self) -> bool:
        return self.run is not None and self.run.completed

    def look_ahead(self) -> bool:
        """Whether anything is left. An error counts, and comes up again when the pass is read."""
        if self.run:  # an interrupt cut the last look short
            self.run.close(wait=False)
        run = self.run = self.start_run(self.place)
        try:
            return run.has_more()
        except BaseException as error:
            run.close(wait=False)
            if not isinstance(error, Exception):
                raise
            return True


class Epoch(Iterator[Any]):
    """No thread refers to this object, so dropping it is what ends an abandoned epoch.

    A batch counts as delivered in the last statement before it is returned. After an interrupt anywhere
    before that, the next call goes on from there with a new run.
    """

    def __init__(
        self, begin: Callable[[], Progress], resources: Resources, watch_generators: bool = False
    ) -> None:
        """`begin` is called for the first batch, so an iterator that is never read changes nothing."""
        self._begin, self._resources, self._watch_generators = begin, resources, watch_generators
        self._progress: Progress | None = None
        self._run: Run | None = None
        self._has_failed = False

    def __next__(self) -> Any:
        progress = self._progress = self._progress or self._begin()
        if os.getpid() != self._resources.process:
            raise RuntimeError(FORKED)
        if self._has_failed or progress.completed:
            raise StopIteration
        run, meter = self._run, self._resources.meter
        is_first = run is None or run.closed or run.place != progress.place
        began = meter.seconds
        try:
            if is_first or run is None:
                run = self._start(progress)
            before = (
                generators.snapshot() if is_first and self._watch_generators and not meter.notices else None
            )
            batch = run.next()
        except Cancelled:
            self._has_failed = not self._resources.closed
            raise RuntimeError("this loader is closed") from None
        except Exception:
            self._has_failed = not self._resources.closed
            raise
        finally:
            meter.wait_seconds += (waited := meter.seconds - began)
        if is_first:
            meter.is_inner = active.context is not None
            meter.first_wait_seconds += waited
            if before and run.layout.is_threaded and (complaint := generators.complaint(before)):
                meter.notices.setdefault(complaint, False)
        if meter.notices:
            for text in [text for text, given in list(meter.notices.items()) if not given]:
                meter.notices[text] = True
                warnings.warn(text, stacklevel=2)
        progress.place = run.place
        return batch

    def _start(self, progress: Progress) -> Run:
        run = progress.run
        if run is None or run.closed or run.place != progress.place:
            if run:
                run.close(wait=False)
            run = progress.run = progress.start_run(progress.place)
        self.hold(run)
        self._run = run
        return run

    def hold(self, run: Run) -> None:
        """Close it when this is dropped."""
        run.is_held = weakref.ref(self)
        weakref.finalize(self, run.close, wait=False)
