"""The iterator that a drop-in returns."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from headrace.core.errors import TooManyFailures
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

    def _start(self) -> None:
        resources, self._failed = self._driver.resources, False
        self._run = Run(self._plan, self._progress.place, self._settings, resources, self._handoff)
        self._batches = Epoch(self._loader, self._run, resources)
        self._run.begin()
