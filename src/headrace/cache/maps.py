"""Runs the stages before a cache, sees what they read, and refuses those whose results vary."""

from __future__ import annotations

import contextlib
import copy
import os
import random
from collections.abc import Callable
from functools import cached_property
from time import perf_counter
from typing import Any

import numpy as np

from headrace.cache import opens
from headrace.cache.fingerprint import fingerprint
from headrace.cache.likeness import are_alike
from headrace.cache.reach import Reach
from headrace.cache.url_secrets import Secrets
from headrace.cache.watch import Files, Watch
from headrace.core import generators
from headrace.core.context import Context
from headrace.core.described import Described
from headrace.core.errors import add_note
from headrace.core.footprint import weigh
from headrace.core.holdings import Holdings
from headrace.core.nest import PLAIN_TYPES
from headrace.core.references import codes_in
from headrace.core.tensors import framework_of, from_array, to_array
from headrace.io import watching
from headrace.io.urls import is_url
from headrace.plan.stages import PlannedStage

# A process makes this many of its first new samples twice, and this share of the rest.
_FIRST_REPEATED, _SHARE_REPEATED = 32, 0.01
# More repeats where a generator is in play, or the samples are few, for as long as these seconds last.
_SUSPECT_REPEATS, _SUSPECT_SECONDS, _FEW_SECONDS = 12, 2.0, 0.05

_WAY_OUT = (
    "Cache what comes before it, such as .map(Load(Resize(256))), and put the random ops after the cache."
)
_chance = random.SystemRandom()


class Maps:
    """It is made in the loader's process, and copied to those of its workers."""

    def __init__(self, stages: tuple[PlannedStage, ...], length: int, lenient: bool) -> None:
        self.stages, self.length = stages, length
        reach = Reach([stage.fn for stage in stages], lenient)
        self.digest = reach.hash.intdigest()
        self.has_own_code = reach.has_own_code
        self.secrets = Secrets.of_maps(reach.urls)
        self.ops = {id(op): op for op in reach.ops}
        # What their results so far have shown: that they open files by themselves, and that they read URLs.
        self.open_files = self.read_urls = False
        self._made = self._usual_opens = 0
        self._repeat_seconds = 0.0

    @cached_property
    def _generators(self) -> list[Any]:
        return Holdings(stage.fn for stage in self.stages).generators

    @cached_property
    def _names_of_readers(self) -> list[tuple[Any, str]]:
        """Variables that may be a library's reader under another name."""
        functions = Holdings(stage.fn for stage in self.stages).functions
        spaces = (
            (f.__globals__, name)
            for f in functions
            for code in codes_in(f.__code__)
            for name in code.co_names
        )
        return [(space, name) for space, name in spaces if callable(space.get(name))]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not hasattr(Maps, name)}

    def make(
        self, record: Any, context: Context, new_watch: Callable[[], Watch], kept: Files, is_new: bool
    ) -> tuple[Any, Files]:
        """The sample and its files. Those that a map reads once and keeps are added to `kept` instead."""
        watch = new_watch()
        if not self.has_own_code:
            return self._run(record, context, watch), watch.files
        self._made += is_new
        is_tested = is_new and (self._made <= _FIRST_REPEATED or _chance.random() < _SHARE_REPEATED)
        spare = _copy_of(record, with_objects=is_tested or not self._made)
        before = generators.snapshot(self._generators) if is_new else None
        steps: list[bytes] | None = [] if is_tested else None
        sample = self._run(record, context, watch, steps)
        kept.update((path, watch.files[path]) for path in watch.own & kept.keys())
        opened = {path for path in watch.own - kept.keys() if not is_url(path)}
        # Another thread may have moved a generator, so only different results prove that this did.
        is_suspect = is_new and generators.snapshot(self._generators) != before
        is_suspect = is_suspect and (is_tested or self._repeat_seconds < _SUSPECT_SECONDS)
        if spare is not None and (is_tested or is_suspect or len(opened) > self._usual_opens):
            if (copied := _copy_of(sample, with_objects=False)) is not None:
                sample = copied  # a map may write to its result again
            again = self._repeat(spare, sample, steps, is_suspect, context, new_watch)
            if again:
                kept.update((path, watch.files[path]) for path in opened - again.files.keys())
                self._usual_opens = max(self._usual_opens, len(again.own))
                watch.files = again.files | watch.files
        self.open_files = self.open_files or bool(watch.own)
        self.read_urls = self.read_urls or any(map(is_url, watch.files))
        for op in watch.ops if self._made <= _FIRST_REPEATED else ():
            self.ops = self.ops | {id(op): op}
        return sample, {path: stamp for path, stamp in watch.files.items() if path not in kept}

    def varies_error(self, name: str = "") -> ValueError:
        own = [stage.name for stage in self.stages if not isinstance(stage.fn, Described)]
        name = name or " or ".join(own or [stage.name for stage in self.stages])
        return ValueError(
            f"{name} is random, or depends on the time or on earlier calls: it gave different results for "
            f"one record, and .cache() after it would give the first in every epoch. {_WAY_OUT}"
        )

    def _repeat(
        self,
        record: Any,
        sample: Any,
        steps: list[bytes] | None,
        is_suspect: bool,
        context: Context,
        new_watch: Callable[[], Watch],
    ) -> Watch | None:
        """Raises if a result differs. Returns what the last one read."""
        most = _SUSPECT_REPEATS if is_suspect else -(-_FIRST_REPEATED // max(self.length, 1))
        for _ in range(1 if steps is None and not is_suspect else most):
            began, watch = perf_counter(), new_watch()
            later: list[bytes] = []
            try:
                result = self._run(_copy_of(record, with_objects=True), context, watch, later)
            except (Varies, MemoryError):
                raise
            except Exception:
                return None  # a copy of the record will not do, or the fault is a passing one
            if not are_alike(sample, result):
                changed = (s.name for s, a, b in zip(self.stages, steps or (), later, strict=False) if a != b)
                raise Varies(self.varies_error(next(changed, "")))
            self._repeat_seconds += perf_counter() - began
            if self._repeat_seconds > (_SUSPECT_SECONDS if is_suspect else _FEW_SECONDS):
                break
        return watch

    def _run(self, value: Any, context: Context, watch: Watch, steps: list[bytes] | None = None) -> Any:
        """A digest of each stage's result is added to `steps`."""
        outer, watching.this_thread.watcher = watching.this_thread.watcher, watch
        try:
            with (
                opens.watching(watch.saw, self._names_of_readers)
                if self.has_own_code
                else contextlib.nullcontext()
            ):
                for stage in self.stages:
                    began = perf_counter()
                    if stage is not self.stages[0] and not isinstance(stage.fn, Described):
                        watch.passes_on(value)
                    try:
                        value = stage.apply(value, context)
                    except Exception as error:
                        add_note(error, f"headrace: in {stage.name}, before the cache")
                        raise
                    if stage.shares_results and (not stage.number or stage is self.stages[-1]):
                        value = weigh(value, copy=True)[0]
                    if context.generator or context.numbers:
                        raise Varies(random_error(stage))
                    context.spent(stage.name, perf_counter() - began)
                    if steps is not None:
                        steps.append(_digest_of(value))
        finally:
            watching.this_thread.watcher = outer
        watch.finish()
        return value


class Varies(Exception):
    """Carries the error for the user."""


def random_error(stage: PlannedStage) -> ValueError:
    return ValueError(
        f"{stage.name} is random, so .cache() after it would give the same draw in every epoch. {_WAY_OUT}"
    )


def _digest_of(value: Any) -> bytes:
    try:
        return fingerprint(value, lenient=True)
    except RecursionError:
        return b""


def _copy_of(value: Any, with_objects: bool) -> Any:
    """None if it cannot be copied. An object may lead to a whole data set, so copying it can be costly."""

    def copied(part: Any) -> Any:
        kind = type(part)
        if kind in PLAIN_TYPES or isinstance(part, (np.generic, os.PathLike)):
            return part
        if kind is dict:
            return {key: copied(field) for key, field in part.items()}
        if kind in (list, tuple):
            return kind(map(copied, part))
        if kind is np.ndarray and not part.dtype.hasobject:
            return part.copy("K")
        if (array := to_array(part)) is not None and kind.__name__ == "Tensor":
            return from_array(framework_of(kind) or "", array.copy())  # deepcopy takes all of its storage
        if not with_objects:
            raise TypeError
        return copy.deepcopy(part)

    try:
        return copied(value)
    except Exception:
        return None
