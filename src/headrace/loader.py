"""`Loader`: runs a pipeline or a stream, one epoch for each pass."""

from __future__ import annotations

import importlib
import sys
import warnings
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Literal

from headrace.core.errors import one_of, whole_number
from headrace.engine import host, state
from headrace.engine.epoch import Epoch
from headrace.engine.failures import Failure
from headrace.engine.handoff import Handoff
from headrace.engine.layout import Plan
from headrace.engine.resources import Resources
from headrace.engine.run import Run
from headrace.engine.settings import Settings
from headrace.engine.state import Place
from headrace.engine.stats import Stats
from headrace.plan.cached import cache_folders
from headrace.plan.nodes import Node
from headrace.plan.pipeline import Pipeline, node_of
from headrace.plan.schedule import counted_node
from headrace.plan.stream import Stream, origin_of, sections_of, signature_of
from headrace.store.shelf import size_of


class Loader:
    """Delivers a pipeline's batches in order, within `memory` bytes.

    Args:
        memory: Bytes, or a size such as "512MiB". Loaders without it share one budget a process.
        seed: Keys every shuffle and `hr.rng()`.
        workers: How many samples are processed at once; by default, one for each core.
        executor: "threads"; "processes" for functions that hold the GIL or may crash; "inline" to debug.
        on_error: What a failing sample does: "raise", "drop" or "replace".
        max_failures: How many samples may be dropped or replaced in one epoch.
        timeout: The seconds that one sample may take, or None for no limit.
        to: The kind of array in the batches.
        device: Where the framework's arrays go, in its own notation.
    """

    def __init__(
        self,
        pipeline: Pipeline | Stream,
        *,
        memory: int | str | None = None,
        seed: int = 0,
        workers: int | None = None,
        executor: Literal["threads", "processes", "inline"] = "threads",
        on_error: Literal["raise", "drop", "replace"] = "raise",
        max_failures: int = 100,
        timeout: float | None = 300,
        to: Literal["numpy", "paddle", "torch", "jax"] = "numpy",
        device: Any = None,
    ) -> None:
        if executor == "processes" and sys.platform == "win32":
            warnings.warn('executor="processes" does not work on Windows, so threads are used', stacklevel=2)
            executor = "threads"
        workers = host.default_workers() if workers is None else workers
        self._settings = Settings(seed, workers, executor, on_error, max_failures, timeout)
        self._length: int | None = None
        self._positions: int | None = None
        if isinstance(pipeline, Pipeline):
            self._plan, self._length = Plan(node_of(pipeline)), len(pipeline)
        elif isinstance(pipeline, Stream):
            self._plan = Plan(origin_of(pipeline), sections_of(pipeline, on_error != "raise"))
        else:
            raise TypeError(
                f"Loader takes a Pipeline or a Stream, not a {type(pipeline).__name__}: "
                "wrap it in hr.Pipeline(data) or hr.Stream(make_iterator)"
            )
        if isinstance(pipeline, Stream) and self._plan.sections:
            self._signature = signature_of(pipeline)
        elif isinstance(self._plan.origin, Node):
            counted = counted_node(self._plan.origin)
            self._signature, self._positions = counted.signature(), counted.length
        self._handoff = _handoff_for(to, device)
        self._resources = Resources(memory)
        weakref.finalize(self, self._resources.close, wait=False)
        self._next_start = Place(0)
        self._latest: Run | None = None

    def __iter__(self) -> Iterator[Any]:
        """Start the next epoch."""
        self._latest = Run(self._plan, self._next_start, self._settings, self._resources, self._handoff)
        self._next_start = Place(self._next_start.epoch + 1)
        threaded = self._settings.executor == "threads" and not self._settings.inline
        return Epoch(self, self._latest, self._resources, watch_generators=threaded)

    def __len__(self) -> int:
        if self._length is None:
            raise TypeError("a stream's length is not known until it ends")
        return self._length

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
    def failures(self) -> list[Failure]:
        """The latest 1,000 samples that were dropped or replaced."""
        return list(self._resources.failures)

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass that epoch. A loaded state keeps its place if it is in that epoch."""
        if whole_number("epoch", epoch) != self._next_start.epoch:
            self._next_start = Place(int(epoch))
        self._latest = None

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch delivered, as a few JSON values."""
        run = self._latest
        place = run.place if run and not run.completed else self._next_start
        return state.encode(place, self._settings.seed, self._signature)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next pass continue from a saved place, with the seed that it was saved under."""
        self._next_start, seed = state.decode(state_dict, self._signature, self._positions)
        self._settings = replace(self._settings, seed=seed)
        self._latest = None

    def peek(self) -> Any:
        """The batch that the next pass will start with. Nothing moves."""
        run = Run(self._plan, self._next_start, self._settings, self._resources, self._handoff, counted=False)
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
