"""Readers, which are functions that start a pass over some samples, run on the engine."""

from __future__ import annotations

import copy
import itertools
import multiprocessing
import random
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from headrace.core.errors import whole_number
from headrace.core.footprint import weigh
from headrace.dropin import defaults
from headrace.dropin.fetch import NextItem
from headrace.dropin.planners import IterablePlanner
from headrace.engine.execute.code import Code
from headrace.engine.memory.budget import LAST, Account, shared_budget
from headrace.engine.run.epoch import Epoch, Progress
from headrace.engine.run.layout import RunPlan
from headrace.engine.run.resources import Resources
from headrace.engine.run.run import Run
from headrace.engine.run.state import Place
from headrace.engine.settings import Settings
from headrace.engine.streams.window import WINDOWS_SHARE, ShuffleWindow
from headrace.io.spill import SpillFile
from headrace.plan.stages import Batching, Ending, PlannedStage
from headrace.plan.stream import Section

Reader = Callable[[], Iterable[Any]]

# Samples cross from a reader's process this many at a time.
_PARCEL = 16


class Mapped:
    def __init__(self, mapper: Callable[[Any], Any] | None, source: Reader, workers: int, ahead: int) -> None:
        self._mapper = mapper
        self.source = source
        self._workers = whole_number("process_num", workers, 1)
        self._ahead = ahead
        self._passes = itertools.count()

    def over(self, source: Reader) -> Mapped:
        return Mapped(self._mapper, source, self._workers, self._ahead)

    def __call__(self) -> Iterator[Any]:
        source, stages = self.source, (PlannedStage.of("map", self._mapper, 1),) if self._mapper else ()
        # As for a queue, a size of zero or less means no limit.
        ahead = self._ahead if self._ahead > 0 else sys.maxsize
        policy = defaults.on_error(), defaults.max_failures(), defaults.SAMPLE_TIMEOUT
        settings = Settings(0, self._workers, "threads", *policy, ahead=ahead)
        yield from _run(
            RunPlan(lambda: source(), [Section(stages=stages)]), next(self._passes), settings, Resources(None)
        )


class InProcesses:
    def __init__(self, readers: Sequence[Reader], ahead: int) -> None:
        if "fork" not in multiprocessing.get_all_start_methods():
            raise NotImplementedError("multiprocess_reader needs fork, which Windows lacks: use xmap_readers")
        self._readers = readers
        self._ahead = ahead

    def __call__(self) -> Iterator[Any]:
        count, resources, own = len(self._readers), Resources(None), _OwnReader(self._readers)
        parcel = min(_PARCEL, max(self._ahead // count, 1)) if self._ahead > 0 else _PARCEL
        stage = PlannedStage(NextItem(own, False), 0, "the reader", is_users_code=True)
        batching, context = Batching(parcel, False, list, 1), multiprocessing.get_context("fork")
        planner = IterablePlanner(
            0, stage, batching, count, count * min(max(self._ahead // (count * parcel), 1), 4)
        )
        plan = RunPlan(planner, [], Code([(stage,)], [Ending(batching)], own.choose))
        policy = "raise", 0, defaults.SAMPLE_TIMEOUT
        settings = Settings(0, count, "processes", *policy, start_method=context, keeps_workers=False)
        yield from itertools.chain.from_iterable(_run(plan, 0, settings, resources))


class _OwnReader:
    def __init__(self, readers: Sequence[Reader]) -> None:
        self._readers = readers
        self._number = 0

    def choose(self, number: int) -> None:
        self._number = number

    def __iter__(self) -> Iterator[Any]:
        # Samples wait for their parcel, and a reader may yield one object again and again.
        return map(copy.deepcopy, self._readers[self._number]())


def _run(plan: RunPlan, epoch: int, settings: Settings, resources: Resources) -> Iterator[Any]:
    try:
        start_run = partial(Run, plan, settings=settings, resources=resources)
        yield from Epoch(partial(Progress, Place(epoch), start_run), resources)
    finally:
        resources.close(wait=False)


def _new_account() -> Account:
    budget = shared_budget()
    with budget.lock:
        return Account(budget, budget.new_pool(), None, LAST, int(budget.limit * WINDOWS_SHARE))


class Shuffled:
    """It runs in the caller's thread, as the original does, and `random.seed` decides its order."""

    def __init__(self, source: Reader, size: int) -> None:
        self._source = source
        self._size = max(int(size), 1)

    def __call__(self) -> Iterator[Any]:
        window = ShuffleWindow(self._size, random.getrandbits(64), _new_account(), "item {}".format)
        items = ((number, *weigh(sample, copy=True)) for number, sample in enumerate(self._source()))
        for _, sample, _ in window.shuffle(items):
            yield sample


class Cached:
    def __init__(self, source: Reader) -> None:
        account, self._spill = _new_account(), SpillFile()
        weakref.finalize(self, account.budget.soon, account.close)
        weakref.finalize(self, self._spill.close)
        self._reading = threading.Lock()
        self._in_memory: list[Any] = []
        self._offsets: list[int] = []
        for sample, size in (weigh(sample, copy=True) for sample in source()):
            with account.budget.lock:
                fits = not self._offsets and account.try_use(size)
            if fits:
                self._in_memory.append(sample)
            else:
                self._offsets.append(self._spill.write(sample))

    def __call__(self) -> Iterator[Any]:
        yield from self._in_memory
        for offset in self._offsets:
            with self._reading:
                sample = self._spill.read(offset, keep=True)
            yield sample
