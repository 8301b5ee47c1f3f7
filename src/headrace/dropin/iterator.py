"""The iterator that a drop-in returns."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from headrace.cache.fingerprint import Unfingerprintable, fingerprint
from headrace.core.errors import TooManyFailures
from headrace.dropin.fetch import UNDIVIDED
from headrace.dropin.planners import SamplerPlanner
from headrace.engine.epoch import Epoch
from headrace.engine.layout import Plan
from headrace.engine.run import Run
from headrace.engine.settings import Settings
from headrace.engine.state import Place

if TYPE_CHECKING:
    from headrace.dropin.driver import Arguments, Driver


@dataclass
class Progress:
    opening: dict[str, Any]
    place: Place
    ended: bool = False


class Pass(Iterator[Any]):
    def __init__(
        self, driver: Driver, progress: Progress, plan: Plan, settings: Settings, arguments: Arguments
    ) -> None:
        self._loader = driver.loader
        self._driver = driver
        self._progress = progress
        self._plan = plan
        self._settings = settings
        self._handoff = arguments.handoff
        self._to_replay = progress.place.position if arguments.is_iterable else 0
        self._failed = self._is_over = False
        # Of each worker's first batch, where the workers may all yield the same.
        self._digests: list[bytes] = []
        self._to_compare = arguments.workers if arguments.is_iterable and not self._to_replay else 0
        self._start()

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        progress, planner = self._progress, self._plan.origin
        if self._failed and isinstance(planner, SamplerPlanner):
            # As with torch's loader, whoever catches a batch's error can go on with the next.
            planner.start_again()
            self._start()
        if self._run.closed and not (self._run.completed or self._failed or self._is_over):
            raise RuntimeError("a newer iterator has taken over this loader's persistent workers")
        self._driver.began_delivering()
        try:
            while self._to_replay:
                self._to_replay -= 1
                next(self._batches)
            batch = next(self._batches)
            if self._to_compare:
                self._require_new(batch)
        except StopIteration:
            progress.ended = progress.ended or self._run.completed
            raise
        except BaseException as error:
            self._is_over = True
            self._failed = not isinstance(error, TooManyFailures) and not self._driver.resources.closed
            raise
        position = planner.position if isinstance(planner, SamplerPlanner) else progress.place.position + 1
        progress.place = Place(progress.place.epoch, position, self._run.failures)
        return batch

    def _require_new(self, batch: Any) -> None:
        self._to_compare -= 1
        if UNDIVIDED not in self._driver.resources.meter.notices:
            return
        with contextlib.suppress(Unfingerprintable):
            self._digests.append(fingerprint(batch))
        if len(set(self._digests)) < len(self._digests):
            self._run.close(wait=False)
            raise ValueError(
                "two workers gave the same batch: each iterates this whole dataset, so every sample would "
                "come once per worker. Split it by get_worker_info(), or pass num_workers=1."
            )

    def _start(self) -> None:
        resources, self._failed = self._driver.resources, False
        self._run = Run(self._plan, self._progress.place, self._settings, resources, self._handoff)
        self._batches = Epoch(self._loader, self._run, resources)
        self._run.begin()
