"""`Loader`: runs a pipeline or a stream, one epoch for each pass."""

from __future__ import annotations

import importlib
import os
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, Literal

from headrace.cache.disk_store import size_of
from headrace.cache.stage import cache_folders
from headrace.core import host
from headrace.core.errors import one_of, whole_number
from headrace.engine.execute.ray import cluster
from headrace.engine.output.handoff import Handoff
from headrace.engine.run import ranks, state
from headrace.engine.run.epoch import Epoch, Progress
from headrace.engine.run.layout import RunPlan
from headrace.engine.run.resources import Resources
from headrace.engine.run.run import Run
from headrace.engine.run.state import Place, Start
from headrace.engine.run.stats import Stats
from headrace.engine.run.trace import trace_step
from headrace.engine.schedule.failures import Failure
from headrace.engine.settings import Settings
from headrace.engine.streams.reader import enclosing_pass, note_inner_loader
from headrace.pipeline import Pipeline, node_of
from headrace.plan.delivery import batch_size_of, remainder_of
from headrace.plan.laps import parts_on
from headrace.plan.marks import KeyedMark, Marks
from headrace.plan.nodes import EpochKey, Node
from headrace.plan.schedule import Schedule, counted_node
from headrace.plan.share import Share
from headrace.plan.stream import (
    Mixture,
    Shards,
    Stream,
    ending_losslessly,
    is_sharded,
    origin_of,
    sections_of,
    signature_of,
    steps_of,
)


class Loader:
    """Delivers a pipeline's batches in order, within `memory` bytes.

    Args:
        memory: Bytes, or a size such as "512MiB". Loaders without it share one budget a process.
        seed: Keys every shuffle and `hr.rng()`.
        workers: How many samples are processed at once; by default, one for each core.
        executor: "auto" runs built-in stages on threads, and your own code in worker processes. Or
            "threads", "processes", "inline" to debug, or "ray" for a Ray cluster.
        on_error: What a failing sample does: "raise", "drop" or "replace".
        max_failures: How many samples may be dropped or replaced in one epoch.
        timeout: The seconds that one sample may take, or None for no limit.
        to: The kind of array in the batches.
        device: Where the framework's arrays go, in its own notation.
        rank, world_size: This process's place among those that share each step. By default they are found.
        tail: What a last step that does not divide among the ranks does: "pad" or "drop".
        steps: For a stream: how many steps every rank makes in an epoch. Parquet needs none.
    """

    def __init__(
        self,
        pipeline: Pipeline | Stream,
        *,
        memory: int | str | None = None,
        seed: int = 0,
        workers: int | None = None,
        executor: Literal["auto", "threads", "processes", "inline", "ray"] = "auto",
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
        self._workers_are_default = workers is None and executor != "ray"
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
        self._stream = pipeline if isinstance(pipeline, Stream) else None
        if steps is not None and self._stream is None:
            raise ValueError(
                "steps= is for streams: a pipeline knows its steps. To shorten one, use .sample()."
            )
        one_of("tail", tail, ("pad", "drop"))
        if self._stream and tail == "drop":
            raise ValueError(
                "a stream has no uneven last step for tail= to drop: use steps= or drop_last=True"
            )
        # By the world size. None for a pipeline, and for a stream of unknown length without `steps=`.
        self._steps_on = cache(partial(_steps_of, self._stream, self._steps))
        has_steps = self._steps_on(1) is not None
        self._plan, self._signature, self._positions = _plan_of(pipeline, self._settings.has_gaps, has_steps)
        whole = pipeline if isinstance(pipeline, Stream) else node_of(pipeline)
        self._plan.remainder, self._plan.batch_size = remainder_of(whole), batch_size_of(whole)
        self._share()
        self._handoff = _handoff_for(to, device)
        self._memory, self._own_resources = memory, self._new_resources(memory)
        self._next_start, self._version = Start(Place(0)), state.VERSION
        self._latest: Progress | None = None
        # A loaded place, until a pass begins. `set_epoch` may ask for it even if its epoch is over.
        self._loaded: Start | None = None
        self._may_be_over = False
        # The next pass, if it had to be started to see whether anything is left.
        self._started: Progress | None = None

    def __iter__(self) -> Iterator[Any]:
        """The next epoch. It begins with its first batch."""
        if self._resources.closed:
            raise RuntimeError("this loader is closed")
        self._share()
        begin = partial(self._take_turn, [])
        return Epoch(begin, self._resources, watch_generators=not self._settings.inline)

    def __len__(self) -> int:
        """The steps that each rank makes in a whole epoch."""
        if (steps := self._steps_on(self._share().world_size)) is not None:
            return steps
        if self._stream or not isinstance(self._plan.origin, Node):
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
        self._pass_over_finished_epoch()
        return self._next_start.place.epoch

    @property
    def sampler(self) -> Any:
        """Only for its `set_epoch`, which trainers such as Lightning look for here."""
        return SimpleNamespace(set_epoch=self._follow_trainer)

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
        epoch, loaded = whole_number("epoch", epoch), self._loaded
        if loaded and loaded.place.epoch == epoch:
            self._go_to(loaded, keeps_started=loaded.place == self._next_start.place)
        else:
            self._go_to(Start(Place(epoch)))
        self._latest = None

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch delivered, as a few JSON values."""
        latest, start = self._latest, self._next_start
        if latest and not latest.completed:
            place, parts = latest.place, latest.parts
            parts = parts and (*parts[:-1], parts[-1]._replace(done=place.position))
            start = Start(place, parts, tuple(latest.marks_after(place.position)))
        return state.encode(start, self._settings.seed, self._signature, self._version)

    def load_state_dict(self, state_dict: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> None:
        """Make the next pass continue from a saved place, with the seed that it was saved under.

        Any one rank's state will do. A list of all the ranks' spares some streams reading their way there.
        """
        self._loaded, seed, self._version = state.decode(state_dict, self._signature, self._positions)
        self._go_to(self._loaded)
        self._settings = replace(self._settings, seed=seed)
        self._latest, self._may_be_over = None, self._loaded.place.position > 0

    def peek(self) -> Any:
        """The batch that the next pass will start with. Nothing moves."""
        self._pass_over_finished_epoch()
        progress = self._next_pass(counted=False)
        run = progress.start_run(progress.place)
        try:
            return run.next()
        except StopIteration:
            raise ValueError("there is no batch to peek at: the next pass is empty") from None
        finally:
            run.close(wait=True)

    def trace(self, epoch: int, step: int) -> Any:
        """That step's batch again. It prints each sample's file and line, and what was drawn for it."""
        place = Place(whole_number("epoch", epoch), whole_number("step", step))
        plan, settings = self._plan_from(Start(place)), replace(self._settings, executor="inline")
        batch, text = trace_step(plan, place, settings, self._resources, self._handoff)
        print(text)
        return batch

    def stats(self) -> Stats:
        """Memory, time per stage and the bottleneck, over all epochs so far."""
        stats = self._resources.stats(0 if self._settings.inline else self._settings.workers)
        folders = cache_folders(self._plan.origin) if isinstance(self._plan.origin, Node) else ()
        return replace(stats, mapped_bytes=sum(map(size_of, folders)))

    def close(self) -> None:
        """Stop the workers and free the buffers. Delivered batches stay valid."""
        self._resources.close(wait=True)

    @property
    def _resources(self) -> Resources:
        """A forked child gets its own."""
        if self._own_resources.process != os.getpid():
            self._own_resources, self._started = self._new_resources(self._memory), None
        return self._own_resources

    def _new_resources(self, memory: int | str | None) -> Resources:
        resources = Resources(memory)
        weakref.finalize(self, resources.close, wait=False)
        return resources

    def _share(self) -> Share:
        """Found anew each time, since a script may make its loader before its process group."""
        rank, world_size = self._chosen_ranks or ranks.detect()
        if self._stream and world_size > 1 and self._steps_on(1) is None:
            raise ValueError(
                f"a stream on {world_size} ranks needs steps=, the steps that each makes in an epoch, or one "
                "could end early and leave the others waiting. To read all of it here, pass world_size=1."
            )
        if self._stream:
            self._plan.sharded = is_sharded(self._stream, world_size)
        return Share(rank, world_size, self._tail)

    def _go_to(self, start: Start, keeps_started: bool = False) -> None:
        self._next_start, self._may_be_over = start, False
        if self._started and not keeps_started:
            run, self._started = self._started.run, None
            if run:
                run.close(wait=False)

    def _follow_trainer(self, epoch: int) -> None:
        """Without a length to go by, a trainer reads the first batch before it names the epoch."""
        latest, has_length = self._latest, self._steps_on(1) is not None or not self._stream
        if has_length or not latest or latest.completed or latest.place.epoch != epoch:
            self.set_epoch(epoch)

    def _take_turn(self, taken: list[Progress]) -> Progress:
        """`taken` holds the answer, for an iterator that an interrupt makes ask again."""
        if taken:
            return taken[0]
        self._pass_over_finished_epoch()
        progress = self._started or self._next_pass(counted=True)
        if self._share().world_size > 1:
            note_inner_loader()
        is_padding = (outer := enclosing_pass()) and outer.lap  # a pass that the other ranks do not make
        following = self._next_start if is_padding else Start(Place(progress.place.epoch + 1))
        # No call from here on, and so no interrupt.
        self._latest, self._started, self._loaded = progress, None, None
        self._next_start, taken[:] = following, [progress]
        return progress

    def _plan_from(self, start: Start) -> RunPlan:
        plan = replace(self._plan, share=self._share())
        if (steps := self._steps_on(world_size := plan.share.world_size)) is not None:
            plan.parts = parts_on(world_size, steps, start.parts)
            plan.fills = self._steps is not None or world_size > 1 or len(plan.parts) > 1
        if isinstance(plan.origin, (Shards, Mixture)) and self._version > 1:
            plan.marks = Marks(start.marks)
        return plan

    def _next_pass(self, counted: bool) -> Progress:
        if self._workers_are_default:  # Lightning starts the other ranks after the script has made its loader
            workers = min(self._settings.workers, host.default_workers())
            self._settings = replace(self._settings, workers=workers)
        start, has_gaps = self._next_start, self._settings.has_gaps
        plan = self._plan_from(start)
        place = Place(start.place.epoch, plan.parts[-1].done) if plan.parts else start.place
        # Other ranks may load this one's state, and take over from the old ranks' first marks.
        inherited = dict(
            sorted(start.marks, key=lambda each: each[1], reverse=True) if plan.parts[1:] else ()
        )

        def marks_after(steps: int) -> list[KeyedMark]:
            return list(dict.fromkeys([*inherited.items(), *plan.marks_after(steps, has_gaps)]))

        start_run = partial(
            Run,
            plan,
            settings=self._settings,
            resources=self._resources,
            handoff=self._handoff,
            counted=counted,
        )
        return Progress(place, start_run, parts=plan.parts, marks_after=marks_after)

    def _pass_over_finished_epoch(self) -> None:
        """A state that was saved after an epoch's last batch starts the next."""
        if not self._may_be_over:
            return
        progress, origin = self._started or self._next_pass(counted=True), self._plan.origin
        # Alone and without padding, a stream ends early by the samples that failed.
        if progress.parts and (not self._settings.has_gaps or self._plan_from(self._next_start).fills):
            has_more = progress.place.position < progress.parts[-1].steps
        elif isinstance(origin, Node) and not self._plan.sections:
            has_more = Schedule(origin, EpochKey(), progress.place.position, self._share()).steps_left > 0
        else:  # only reading a stream can tell, and that is not done twice
            self._started = progress
            has_more = progress.look_ahead()
        if has_more:
            self._may_be_over = False
        else:
            self._go_to(Start(Place(self._next_start.place.epoch + 1)))


def _steps_of(stream: Stream | None, chosen: int | None, world_size: int) -> int | None:
    if chosen is not None or stream is None or isinstance(origin_of(stream), Node):
        return chosen
    return steps_of(stream, world_size)


def _plan_of(source: Pipeline | Stream, has_gaps: bool, has_steps: bool) -> tuple[RunPlan, str, int | None]:
    """With what a state must agree on, and how many positions it can count."""
    if isinstance(source, Pipeline):
        plan = RunPlan(node_of(source))
    elif has_steps or isinstance(origin_of(source), (Shards, Mixture)):
        sections = ending_losslessly(sections_of(source, has_gaps), has_gaps)
        return RunPlan(origin_of(source), sections), signature_of(source) + state.WITH_STEPS * has_steps, None
    elif (plan := RunPlan(origin_of(source), sections_of(source, has_gaps))).sections:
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
