"""The iterator that the user holds."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Iterator
from typing import Any

from headrace.core import generators
from headrace.core.context import active
from headrace.engine.budget import Cancelled
from headrace.engine.resources import Resources
from headrace.engine.run import Run


class Epoch(Iterator[Any]):
    """No thread refers to this object, so dropping it is what ends an abandoned epoch."""

    def __init__(
        self, loader: object, run: Run, resources: Resources, watch_generators: bool = False
    ) -> None:
        self._loader = loader  # which closes when nothing refers to it
        self._resources = resources
        self._meter = resources.meter
        self._run = run
        self._watch_generators = watch_generators and not self._meter.notices
        self._is_first = True
        weakref.finalize(self, run.close, wait=False)

    def __next__(self) -> Any:
        run, meter = self._run, self._meter
        if run.closed:
            if self._resources.closed and not run.completed:
                raise RuntimeError("this loader is closed")
            raise StopIteration
        before = generators.snapshot() if self._is_first and self._watch_generators else None
        began = meter.seconds
        try:
            batch = run.next()
        except Cancelled:
            raise RuntimeError("this loader is closed") from None
        finally:
            meter.wait_seconds += (waited := meter.seconds - began)
        if self._is_first:
            self._is_first = False
            meter.is_inner = active.context is not None
            meter.first_wait_seconds += waited
            if before and (complaint := generators.complaint(before)):
                meter.notices.setdefault(complaint, False)
        if meter.notices:
            for text in [text for text, given in list(meter.notices.items()) if not given]:
                meter.notices[text] = True
                warnings.warn(text, stacklevel=2)
        return batch
