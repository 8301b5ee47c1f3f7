"""Runs a framework's DataLoader on the engine. Each framework's package says what its arguments mean."""

from __future__ import annotations

import contextlib
import itertools
import multiprocessing
import os
import sys
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

from headrace.core import generators
from headrace.core.errors import whole_number
from headrace.core.holdings import Holdings
from headrace.core.keys import derive
from headrace.core.protocols import Stage
from headrace.dropin import defaults
from headrace.dropin.batch_reads import BatchReads, Undivided
from headrace.dropin.fetch import NextItem, OnlyItem, UsersCollate
from headrace.dropin.fusing import findings
from headrace.dropin.iterator import Opened, Pass
from headrace.dropin.order_state import OrderState
from headrace.dropin.outline import outline
from headrace.dropin.planners import DatasetSource, IterablePlanner, SamplerPlanner
from headrace.engine.execute.code import Code
from headrace.engine.output.handoff import Handoff
from headrace.engine.run import resources
from headrace.engine.run.layout import RunPlan
from headrace.engine.run.resources import Resources
from headrace.engine.run.state import Place, check_version
from headrace.engine.settings import Settings
from headrace.plan.nodes import EpochKey
from headrace.plan.stages import Batching, Ending, PlannedStage

STATE_VERSION = 1
_IN_DAEMON = (
    "num_workers={} needs worker processes, but this is a daemonic process, such as a multiprocessing.Pool's "
    "or another loader's worker, and those may start none. Pass num_workers=0, or start this process with "
    "daemon=False or from a concurrent.futures.ProcessPoolExecutor."
)


@dataclass
class Arguments:
    """What a loader's attributes ask for, in the same terms for every framework."""

    dataset: Any
    is_iterable: bool
    is_batched: bool
    batch_size: int  # for an iterable dataset
    drop_last: bool
    collate: Callable[[Any], Any]
    collate_is_default: bool
    workers: int
    prefetch: int
    persistent: bool
    timeout: float
    has_init: bool
    context: Any
    # A dataset's way to read a batch in one call, if it has one.
    fetch_many: Callable[[Any], Any] | None = None
    last_step: Callable[[Any], Any] | None = None
    handoff: Handoff | None = None
    # Whether persistent workers' turns carry over from one epoch to the next.
    turns_carry_over: bool = False

    @property
    def keeps_workers(self) -> bool:
        return self.persistent and self.workers > 0


class Driver(ABC):
    """Kept in the loader's `__dict__`, and made anew for a copy of the loader or in another process."""

    KEY: ClassVar[str] = "_headrace"

    def __init__(self, loader: Any, resources: Resources | None = None) -> None:
        self._loader = weakref.ref(loader)
        self.resources = resources or Resources(_option(loader, "memory"))
        if resources is None:
            weakref.finalize(self, self.resources.close, wait=False)
        self._passes = itertools.count()
        self._epoch = self._seed = 0
        self._code: tuple[PlannedStage, Batching] | None = None
        # The dataset that persistent workers were given, and its outline then.
        self._given: tuple[Any, int] = None, 0
        self._planner: SamplerPlanner | None = None
        self._latest: Opened | None = None
        self._to_resume: Mapping[str, Any] | None = None
        self._global_at_load: dict[str, Any] = {}
        # The loader that a trainer iterates in this one's place, and so has the true state.
        self.successor: Callable[[], Any] = lambda: None

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        return type(None), ()

    @classmethod
    def of(cls, loader: Any) -> Driver:
        driver: Driver | None = loader.__dict__.get(cls.KEY)
        if driver is None or driver._loader() is not loader or driver.resources.process != os.getpid():
            driver = loader.__dict__[cls.KEY] = cls(loader)
        return driver

    @property
    def loader(self) -> Any:
        return self._loader()

    @abstractmethod
    def arguments(self) -> Arguments: ...

    @abstractmethod
    def order_state(self) -> OrderState: ...

    @abstractmethod
    def start_sampler(self, new_workers: bool) -> tuple[Iterator[Any], int | None]:
        """The sampler's iterator, and the workers' seed if one is drawn, in the original's order."""

    @abstractmethod
    def worker_set_up(self, seed: int) -> Callable[[int], None]: ...

    def settings(self, workers: int = 0, timeout: float = 0) -> Settings:
        option = partial(_option, self.loader)
        return Settings(
            seed=self._seed,
            workers=workers,
            executor="processes",
            on_error=defaults.on_error(option("on_error")),
            max_failures=defaults.max_failures(option("max_failures")),
            timeout=option("sample_timeout", defaults.SAMPLE_TIMEOUT),
            patience=timeout or None,
        )

    def start(self) -> Pass:
        return Pass(self)

    def open(self) -> Opened:
        """Draw the next pass's order."""
        arguments, order_state, saved = self.arguments(), self.order_state(), self._to_resume
        if arguments.workers and multiprocessing.current_process().daemon:
            raise RuntimeError(_IN_DAEMON.format(arguments.workers))
        lasting, self.successor = arguments.keeps_workers, lambda: None
        if lasting:  # as in the originals, the new pass takes over the old one's workers
            for run in list(self.resources.runs):
                run.close(wait=False)
        opening = dict(saved) if saved else self._opening(order_state, arguments)
        if saved and saved["position"]:
            order_state.load_own(saved["own"])
        # Generators that the user has restored go on from there, as they did in the unbroken run.
        now, then = order_state.save_global() if saved else {}, saved["global"] if saved else {}
        stale = {
            name: was for name, was in then.items() if was not in (now[name], self._global_at_load[name])
        }
        with order_state.borrowing(stale):
            indices, seed = self.start_sampler(opening["new_workers"])
            self._seed = self._seed if seed is None else seed
            settings = self.settings(arguments.workers, arguments.timeout)
            settings = replace(settings, start_method=arguments.context, keeps_workers=lasting)
            if arguments.is_iterable:  # its iterator does not survive an exception
                settings = replace(settings, on_error="raise")
            place = Place(self._epoch, opening["position"], opening["failures"])
            if not (arguments.workers or saved):
                indices = _noting_first_draw(indices, order_state, opening)
            plan = self._plan(arguments, settings, place, indices, lasting)
            if arguments.workers or saved:
                with order_state.borrowing(opening["first_draw"] or {}):
                    plan.origin.refill()  # type: ignore[union-attr]
        if lasting:
            self._renew_stale_workers(arguments, plan, opening["new_workers"])
        opened = Opened(opening, place, plan, settings, arguments)
        self._latest, self._epoch = opened, self._epoch + (saved is None)
        return opened

    def _renew_stale_workers(self, arguments: Arguments, plan: RunPlan, are_new: bool) -> None:
        """Their seed is not drawn, which would change the order of this epoch and of all later ones."""
        (dataset, before), now = self._given, outline(arguments.dataset)
        self._given = arguments.dataset, now
        if dataset is not None and now != before:
            self.resources.retire_workers()
            if plan.code and not are_new:
                plan.code.set_up = self._set_up(arguments, derive(self._seed, self._epoch) >> 2)

    def _set_up(self, arguments: Arguments, seed: int) -> Callable[[int], None]:
        # An iterable dataset's workers may rely on drawing alike, and then on dividing what they drew.
        held = [] if arguments.is_iterable else [arguments.dataset, arguments.collate]
        return partial(_set_up_worker, held, seed, self.worker_set_up(seed))

    def began_delivering(self) -> None:
        """Trainers call `iter` more than once before they read, so a loaded state lasts until now."""
        if self._to_resume:
            self._to_resume, self._epoch = None, self._epoch + 1

    def state_dict(self) -> dict[str, Any]:
        if (successor := self.successor()) is not None:
            return dict(successor.state_dict())
        if self._to_resume:
            return dict(self._to_resume)
        progress = self._latest
        if progress and not progress.ended:
            _, position, failures = progress.place
            if position and progress.opening["length"] is None:
                progress.opening["length"] = self.length()
            # Trainers that know the length never ask for the batch after the last.
            if position != progress.opening["length"]:
                return progress.opening | {"position": position, "failures": failures}
        return self._opening(self.order_state(), self.arguments())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if (successor := self.successor()) is not None:
            successor.load_state_dict(state)
            return
        check_version(
            state,
            STATE_VERSION,
            ("epoch", "position", "failures", "length", "seed", "own", "global", "first_draw", "new_workers"),
        )
        length = self.length()
        if whole_number("the state's position", state["position"]) and state["length"] != length:
            raise ValueError(
                f"the state was saved within {state['length']} batches, but this loader has {length}"
            )
        self.order_state().load_own(state["own"])
        self._global_at_load = self.order_state().save_global()
        self._to_resume, self._latest = state, None
        self._epoch, self._seed = state["epoch"], state["seed"]

    def _opening(self, order_state: OrderState, arguments: Arguments) -> dict[str, Any]:
        """The state at the start of the next epoch."""
        place = Place(self._epoch)._asdict()
        new_workers = not (arguments.keeps_workers and self._code)
        order = {
            "own": order_state.save_own(),
            "global": order_state.save_global(),
            "new_workers": new_workers,
        }
        return {
            "version": STATE_VERSION,
            **place,
            "length": None,
            "first_draw": None,
            "seed": self._seed,
            **order,
        }

    def length(self) -> int | None:
        """A sampler may draw random numbers to count its batches, or be unable to."""
        if self._latest and self._latest.arguments.is_iterable:  # Accelerate asks after every batch
            return None
        order_state = self.order_state()
        with contextlib.suppress(Exception), order_state.borrowing(order_state.save_global()):
            return None if self.arguments().is_iterable else len(self.loader)
        return None

    def _visit(self, read: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Fuse the dataset's transforms, or under `headrace run` see how long they take."""
        is_asked = defaults.fuse(_option(self.loader, "fuse"))
        is_timed = resources.census and not sys.modules.keys().isdisjoint(("torchvision", "paddle"))
        if not (is_asked or is_timed) or findings.has_stopped(self.resources.meter):
            return read
        from headrace.dropin.fusing import datasets  # it brings in all of vision

        return (datasets.Fused if is_asked else datasets.Timed)(read)

    def _plan(
        self, arguments: Arguments, settings: Settings, place: Place, indices: Iterator[Any], lasting: bool
    ) -> RunPlan:
        many = arguments.fetch_many if arguments.is_batched else None
        if not (lasting and self._code and self._given[0] is arguments.dataset):
            self._code = _code_for(arguments, many, settings.on_error != "raise", self._visit)
        stage, batching = self._code
        workers, depth = arguments.workers, max(arguments.workers * arguments.prefetch, 1)
        planner: IterablePlanner | SamplerPlanner
        if arguments.is_iterable:
            planner = IterablePlanner(next(self._passes), stage, batching, workers, depth)
        else:
            batches: Iterator[list[Any]]
            if many:
                batches = (list(batch) if type(batch) is list else [Undivided(batch)] for batch in indices)
            elif arguments.is_batched:
                batches = map(list, indices)
            else:
                batches = ([index] for index in indices)
            route, key = DatasetSource(arguments.dataset, stage).routes[0], EpochKey(self._seed, place.epoch)
            substitutes = settings.on_error != "raise"
            planner = SamplerPlanner(
                batches, place.position, route, batching, workers, depth, key, substitutes
            )
            if lasting and arguments.turns_carry_over:
                planner.next_worker = self._planner.next_worker if self._planner else planner.next_worker
                self._planner = planner
        set_up = self._set_up(arguments, self._seed)
        return RunPlan(planner, [], Code([(stage,)], [Ending(batching)], set_up), arguments.last_step)


def _set_up_worker(users: list[Any], seed: int, set_up: Callable[[int], None], number: int) -> None:
    """A generator of the dataset's own would repeat its draws in each worker and epoch."""
    generators.reseed(Holdings(users).generators, derive(seed, number))
    set_up(number)


def _option(loader: Any, name: str, default: Any = None) -> Any:
    """Under `headrace run` the loader may be anyone's subclass, whose attributes mean something else."""
    return getattr(loader, name) if hasattr(loader, "_keep_options") else default


def _code_for(
    arguments: Arguments,
    many: Callable[[Any], Any] | None,
    may_retry: bool,
    visit: Callable[[Callable[[Any], Any]], Callable[[Any], Any]],
) -> tuple[PlannedStage, Batching]:
    read: Callable[[Any], Any]
    collate = arguments.collate
    if arguments.is_batched and not (arguments.collate_is_default or isinstance(collate, Stage)):
        collate = UsersCollate(collate)
    if many:
        reads = BatchReads(many, collate, may_retry)
        stage = PlannedStage(
            reads.alone, 0, "the dataset", is_users_code=True, run_many=reads.together, reads_batches=True
        )
        return stage, Batching(arguments.batch_size, False, reads.collate, 1)
    if arguments.is_iterable:
        read = NextItem(arguments.dataset, arguments.workers > 1 and not arguments.has_init)
    else:
        read = visit(arguments.dataset.__getitem__)
    # A user's collate_fn may expect None, and filter it out.
    may_be_none = not (arguments.collate_is_default and arguments.is_batched)
    stage = PlannedStage(read, 0, "the dataset", may_return_none=may_be_none, is_users_code=True)
    if not arguments.is_batched:
        return stage, Batching(1, False, OnlyItem(collate), 1)
    only_full = arguments.is_iterable and arguments.drop_last
    return stage, Batching(arguments.batch_size, False, collate, 1, only_full)


def _noting_first_draw(
    indices: Iterator[Any], order_state: OrderState, opening: dict[str, Any]
) -> Iterator[Any]:
    """Without workers a sampler starts at the first `next`, and the generators may have moved by then."""
    opening["first_draw"] = order_state.save_global()
    yield from indices
