"""`Loader`: runs a pipeline or a stream, one epoch for each pass."""

from __future__ import annotations

import importlib
import sys
import warnings
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Literal

from headrace.cache.disk_store import size_of
from headrace.cache.stage import cache_folders, start_caches
from headrace.core import host
from headrace.core.context import current
from headrace.core.errors import one_of, whole_number
from headrace.engine import ranks, state
from headrace.engine.cluster import cluster
from headrace.engine.epoch import Epoch
from headrace.engine.failures import Failure
from headrace.engine.handoff import Handoff
from headrace.engine.layout import Plan
from headrace.engine.reader import enclosing_pass
from headrace.engine.resources import Resources
from headrace.engine.run import Run
from headrace.engine.settings import Settings
from headrace.engine.state import Place
from headrace.engine.stats import Stats
from headrace.pipeline import Pipeline, node_of
from headrace.plan.laps import EpochPart, parts_on
from headrace.plan.nodes import EpochKey, Node
from headrace.plan.schedule import Schedule, counted_node
from headrace.plan.share import Share
from headrace.plan.stream import Stream, ending_losslessly, origin_of, sections_of, signature_of


class Loader:
    """Delivers a pipeline's batches in order, within `memory` bytes.

    Args:
        memory: Bytes, or a size such as "512MiB". Loaders without it share one budget a process.
        seed: Keys every shuffle and `hr.rng()`.
        workers: How many samples are processed at once; by default, one for each core.
        executor: "threads"; "processes" for functions that hold the GIL or may crash; "inline" to debug;
            "ray" for a Ray cluster.
        on_error: What a failing sample does: "raise", "drop" or "replace".
        max_failures: How many samples may be dropped or replaced in one epoch.
        timeout: The seconds that one sample may take, or None for no limit.
        to: The kind of array in the batches.
        device: Where the framework's arrays go, in its own notation.
        rank, world_size: This process's place among those that share each step. By default they are found.
        tail: What a last step that does not divide among the ranks does: "pad" or "drop".
        steps: For a stream: how many steps every rank makes in an epoch.
    """

    def __init__(
        self,
        pipeline: Pipeline | Stream,
        *,
        memory: int | str | None = None,
        seed: int = 0,
        workers: int | None = None,
        executor: Literal["threads", "processes", "inline", "ray"] = "threads",
        on_error: Literal["raise", "drop", "replace"] = "raise",
        max_failures: int = 100,
        timeout: float | None = 300,
        to: Literal["numpy", "paddle", "torch", "jax"] = "numpy",
        device: Any = None,
        rank: int | None = None,
        world_size: int | None = None,
        tail: Literal["pad", "drop"] = "pad",
        steps: int | None = None,
    ) -> None:
        if executor == "processes" and sys.platform == "win32":
            warnings.warn('executor="processes" does not work on Windows, so threads are used', stacklevel=2)
            executor = "threads"
        if workers is None:
            workers = cluster.default_tasks() if executor == "ray" else host.default_workers()
        self._settings = Settings(seed, workers, executor, on_error, max_failures, timeout)
        if not isinstance(pipeline, (Pipeline, Stream)):
            raise TypeError(
                f"Loader takes a Pipeline or a Stream, not a {type(pipeline).__name__}: "
                "wrap it in hr.Pipeline(data) or hr.Stream(make_iterator)"
            )
        self._chosen_ranks, self._tail = ranks.checked(rank, world_size), tail
        self._steps = None if steps is None else whole_number("steps", steps, 1)
        self._is_stream = isinstance(pipeline, Stream)
        one_of("tail", tail, ("pad", "drop"))
        if self._is_stream and tail == "drop":
            raise ValueError("a stream has no uneven last step for tail= to drop: steps= says where it ends")
        self._plan, self._signature, self._positions = _plan_of(pipeline, on_error != "raise", self._steps)
        self._share()
        self._handoff = _handoff_for(to, device)
        self._resources = Resources(memory)
        weakref.finalize(self, self._resources.close, wait=False)
        self._next_start = Place(0)
        self._stints: tuple[EpochPart, ...] = ()
        self._latest: Run | None = None

    def __iter__(self) -> Iterator[Any]:
        """Start the next epoch."""
        self._latest = self._new_run(counted=True)
        rank_pass = enclosing_pass()
        if not (rank_pass and rank_pass.lap):  # a pass for padding, which the other ranks do not make
            self._next_start, self._stints = Place(self._next_start.epoch + 1), ()
        threaded = self._settings.executor == "threads" and not self._settings.inline
        return Epoch(self, self._latest, self._resources, watch_generators=threaded)

    def __len__(self) -> int:
        """The steps that each rank makes in a whole epoch."""
        if self._steps is not None:
            return self._steps
        if self._is_stream or not isinstance(self._plan.origin, Node):
            raise TypeError("a stream's length is not known until it ends")
        return Schedule(self._plan.origin, EpochKey(), 0, self._share()).steps_left

    def __bool__(self) -> bool:
        return True

    def __enter__(self) -> Loader:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def epoch(self) -> int:
        """The epoch that the next pass starts or, after `load_state_dict`, continues."""
        return self._next_start.epoch

    @property
    def rank(self) -> int:
        return self._share().rank

    @property
    def world_size(self) -> int:
        return self._share().world_size

    @property
    def failures(self) -> list[Failure]:
        """The latest 1,000 samples that were dropped or replaced."""
        return list(self._resources.failures)

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass that epoch. A loaded state keeps its place if it is in that epoch."""
        if whole_number("epoch", epoch) != self._next_start.epoch:
            self._next_start, self._stints = Place(int(epoch)), ()
        self._latest = None

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch delivered, as a few JSON values."""
        run = self._latest
        place, stints = (
            (run.place, run.stints) if run and not run.completed else (self._next_start, self._stints)
        )
        return state.encode(place, self._settings.seed, self._signature, stints)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next pass continue from a saved place, with the seed that it was saved under."""
        place, seed = state.decode(state_dict, self._signature, self._positions)
        self._next_start, self._stints = place, state.parts_in(state_dict)
        self._settings = replace(self._settings, seed=seed)
        self._latest = None

    def peek(self) -> Any:
        """The batch that the next pass will start with. Nothing moves."""
        run = self._new_run(counted=False)
        try:
            return run.next()
        except StopIteration:
            raise ValueError("there is no batch to peek at: the next pass is empty") from None
        finally:
            run.close(wait=True)

    def stats(self) -> Stats:
        """Memory, time per stage and the bottleneck, over all epochs so far."""
        stats = self._resources.stats(0 if self._settings.inline else self._settings.workers)
        folders = cache_folders(self._plan.origin) if isinstance(self._plan.origin, Node) else ()
        return replace(stats, mapped_bytes=sum(map(size_of, folders)))

    def close(self) -> None:
        """Stop the workers and free the buffers. Delivered batches stay valid."""
        self._resources.close(wait=True)

    def _share(self) -> Share:
        """Found anew each time, since a script may make its loader before its process group."""
        rank, world_size = self._chosen_ranks or ranks.detect()
        if self._is_stream and world_size > 1 and self._steps is None:
            raise ValueError(
                f"a stream on {world_size} ranks needs steps=, the steps that each makes in an epoch, or one "
                "could end early and leave the others waiting. To read all of it here, pass world_size=1."
            )
        return Share(rank, world_size, self._tail)

    def _new_run(self, counted: bool) -> Run:
        plan, start = replace(self._plan, share=self._share()), self._next_start
        if plan.share.world_size > 1:
            current().divides_among_ranks()  # in case it feeds a stream
        if self._steps is not None:
            plan.stints = parts_on(plan.share.world_size, self._steps, self._stints)
            start = Place(start.epoch, plan.stints[-1].done)
        if isinstance(plan.origin, Node):
            start_caches(plan.origin, self._resources)
        return Run(plan, start, self._settings, self._resources, self._handoff, counted)


def _plan_of(source: Pipeline | Stream, has_gaps: bool, steps: int | None) -> tuple[Plan, str, int | None]:
    """With what a state must agree on, and how many positions it can count."""
    if isinstance(source, Pipeline):
        if steps is not None:
            raise ValueError(
                "steps= is for streams: a pipeline knows its steps. To shorten one, use .sample()."
            )
        plan = Plan(node_of(source))
    elif steps is not None:
        sections = ending_losslessly(sections_of(source, has_gaps), has_gaps)
        return Plan(origin_of(source), sections), signature_of(source) + state.WITH_STEPS, None
    elif (plan := Plan(origin_of(source), sections_of(source, has_gaps))).sections:
        return plan, signature_of(source), None
    assert isinstance(plan.origin, Node)
    counted = counted_node(plan.origin)
    return plan, counted.signature(), counted.length


def _handoff_for(framework: str, device: Any) -> Handoff | None:
    one_of("to", framework, ("numpy", "paddle", "torch", "jax"))
    if framework == "numpy":
        if device is not None:
            raise ValueError('device= needs a framework: pass to="paddle", "torch" or "jax"')
        return None
    try:
        module = importlib.import_module(f"headrace.{framework}.handoff")
    except ModuleNotFoundError as error:
        if error.name != framework:
            raise
        package = "paddlepaddle" if framework == "paddle" else framework
        raise ModuleNotFoundError(f'to="{framework}" needs the {package} package', name=framework) from None
    handoff: Handoff = module.handoff_to(device)
    return handoff
