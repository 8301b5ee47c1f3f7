"""The iterator that a drop-in returns."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from headrace.cache.fingerprint import Unfingerprintable, fingerprint
from headrace.core.errors import TooManyFailures
from headrace.dropin.fetch import UNDIVIDED
from headrace.dropin.planners import SamplerPlanner
from headrace.engine.run.epoch import FORKED, Epoch, Progress
from headrace.engine.run.layout import RunPlan
from headrace.engine.run.run import Run
from headrace.engine.run.state import Place
from headrace.engine.settings import Settings

if TYPE_CHECKING:
    from headrace.dropin.driver import Arguments, Driver


@dataclass
class Opened:
    """A pass whose order has been drawn. `opening` is the state at its start."""

    opening: dict[str, Any]
    place: Place
    plan: RunPlan
    settings: Settings
    arguments: Arguments
    ended: bool = False


class Pass(Iterator[Any]):
    _is_unfinished: bool
    _failed: bool
    _is_over: bool
    # torch's list of processes, for those who look for it before they call `_shutdown_workers`.
    _workers = ()

    def __init__(self, driver: Driver) -> None:
        self._loader, self._driver = driver.loader, driver
        self._open()

    def _shutdown_workers(self) -> None:
        """Loaders that keep one iterator for ever, as Ultralytics' does, end it by torch's name for this."""
        self._is_over = True
        self._run.close(wait=False)

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        if os.getpid() != self._driver.resources.process:
            raise RuntimeError(FORKED)
        if self._is_unfinished and not self._opened.ended:  # an interrupt may have ended the sampler too
            self._run.close(wait=False)
            if self._opened.place.position == self._driver.length():
                raise StopIteration
            self._driver.load_state_dict(self._driver.state_dict())
            self._open()
        self._is_unfinished = True
        try:
            batch, place = self._next_batch()
        except Exception:
            self._is_unfinished = False
            raise
        self._opened.place, self._is_unfinished = place, False
        return batch

    def _next_batch(self) -> tuple[Any, Place]:
        opened, planner = self._opened, self._opened.plan.origin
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
            opened.ended = opened.ended or self._run.completed
            raise
        except Exception as error:
            self._is_over = True
            self._failed = not isinstance(error, TooManyFailures) and not self._driver.resources.closed
            raise
        position = planner.position if isinstance(planner, SamplerPlanner) else opened.place.position + 1
        return batch, Place(opened.place.epoch, position, self._run.place.failures)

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

    def _open(self) -> None:
        opened = self._opened = self._driver.open()
        arguments = opened.arguments
        self._to_replay = opened.place.position if arguments.is_iterable else 0
        # Of each worker's first batch, where the workers may all yield the same.
        self._digests: list[bytes] = []
        self._to_compare = arguments.workers if arguments.is_iterable and not self._to_replay else 0
        self._start()
        self._is_over = self._is_unfinished = False

    def _start(self) -> None:
        opened, resources, self._failed = self._opened, self._driver.resources, False
        start_run = partial(
            Run, opened.plan, settings=opened.settings, resources=resources, handoff=opened.arguments.handoff
        )
        self._run = start_run(opened.place)
        self._batches = Epoch(partial(Progress, opened.place, start_run, self._run), resources)
        self._batches.hold(self._run)
        self._run.start()
