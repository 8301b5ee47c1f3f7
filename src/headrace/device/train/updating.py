"""From complete gradients to updated parameters, and what a failure on the way leaves."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Real
from typing import Any

from headrace.device.backend import Runtime
from headrace.device.explaining.explanation import OutOfMemory, explain
from headrace.device.explaining.messages import HALF_APPLIED, UNCHANGED, is_out_of_memory
from headrace.device.train.retrying import undo_after


class Updater:
    def __init__(self, runtime: Runtime, clip: float | Callable[[], object] | None) -> None:
        if not (clip is None or callable(clip) or (isinstance(clip, Real) and float(clip) > 0)):
            raise ValueError(f"clip must be a positive norm, or a function of no arguments, not {clip!r}")
        self._runtime, self._clip = runtime, clip
        self.norm: Any = None
        self.is_half_applied = False

    def finish_gradients(self, undo: Callable[[], None]) -> None:
        try:
            self._runtime.unscale()
            self.norm = self._runtime.gradient_norm()
            if callable(self._clip):
                self._clip()
            elif self._clip:
                self._runtime.clip(self._clip, self.norm)
        except Exception as error:
            self._failed(error, undo, None)
            raise

    def update(self, undo: Callable[[], None]) -> None:
        undo_update = None
        try:
            undo_update = self._runtime.before_update()
            self._runtime.update()
        except Exception as error:
            self._failed(error, undo, undo_update)
            raise

    def _failed(
        self, error: Exception, undo: Callable[[], None], undo_update: Callable[[BaseException], bool] | None
    ) -> None:
        if not is_out_of_memory(error):
            if undo_update is None:
                undo_after(error, self._runtime, undo, keep_frames=True)
            return
        self.is_half_applied = undo_update is not None and not undo_update(error)
        undo_after(error, self._runtime, undo)
        outcome = HALF_APPLIED if self.is_half_applied else UNCHANGED
        raise OutOfMemory(
            "The update ran out of memory. Smaller batches cannot help: it needs an optimiser with less "
            f"state, or fewer trained parameters. {outcome}",
            explain(error),
            self.is_half_applied,
        ) from error
