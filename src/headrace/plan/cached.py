"""`.cache`: one stage that stands for all those before it, and keeps their results on disk."""

from __future__ import annotations

import copy
import os
import threading
from dataclasses import replace
from time import perf_counter
from typing import Any

from headrace.core import generators
from headrace.core.context import SampleContext, current
from headrace.core.described import Described
from headrace.core.errors import add_note, printable
from headrace.plan.nodes import Map, Node, Route
from headrace.plan.stages import Stage
from headrace.store import codec
from headrace.store.fingerprint import Unfingerprintable, fingerprint
from headrace.store.record_keys import key_of, paths_in, stamp_of
from headrace.store.shelf import Shelf

VERSION = 1
# A process watches the global generators during this many of its first results.
_WATCHED = 32
_REPEATS = 12


class Cached(Map):
    def __init__(self, parent: Node, folder: str, key: Any, caches: dict[Any, Stage] | None = None) -> None:
        self.parent = parent
        self.length = parent.length
        self.stable = parent.stable
        self._folder, self._key = folder, key
        self._caches = {} if caches is None else caches
        self.routes = tuple(replace(route, stages=self._stages_for(route)) for route in parent.routes)

    def over(self, parent: Node) -> Map:
        return Cached(parent, self._folder, self._key, self._caches)

    def _stages_for(self, route: Route) -> tuple[Stage, ...]:
        # A source in memory gives the record that keys the rest. Any other is itself worth skipping.
        split = 1 if route.stages[0].is_lookup else 0
        before, inner = route.stages[:split], route.stages[split:]
        if inner and inner not in self._caches:
            # A key hides much of what tells the branches of a concat apart.
            cache = Cache(inner, self._folder, None if self._key is None else (self._key, len(self._caches)))
            # It takes the last one's number, so that the stages after it keep their randomness.
            self._caches[inner] = Stage(cache, inner[-1].number, "cache")
        return (*before, self._caches[inner]) if inner else before


class Cache(Described):
    def __init__(self, stages: tuple[Stage, ...], folder: str, key: Any) -> None:
        for stage in stages:
            if isinstance(stage.fn, Described) and stage.fn.is_random:
                raise _is_random(stage)
            _digest_of(stage, key)
        self._stages, self._parent_folder, self._key = stages, folder, key
        self._name = ""
        self._shelves: dict[int, Shelf] = {}
        self._locks: dict[int, threading.Lock] = {}
        self._made = 0

    def description(self) -> str:
        """Taken at first use, since a notebook may set a global after the pipeline is built."""
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if not self._name:
                digests = [_digest_of(stage, self._key) for stage in self._stages]
                self._name = f"v{VERSION}-{fingerprint(digests).hex()}"
        return self._name

    @property
    def folder(self) -> str:
        return os.path.join(self._parent_folder, self.description())

    def __getstate__(self) -> dict[str, Any]:
        self.description()
        return vars(self) | {"_arguments": None, "_shelves": {}, "_locks": {}}

    def __call__(self, record: Any) -> Any:
        context, shelf, paths = current(), self._shelves.get(os.getpid()), paths_in(record)
        shelf = shelf or self._shelves.setdefault(os.getpid(), Shelf(self.folder, mapped=True))
        try:
            key = key_of(record, paths)
        except Unfingerprintable as error:
            raise context.fatal(TypeError(f".cache() cannot key a record with a {error}")) from None
        if (payload := shelf.get(key)) is not None:
            sample, files = codec.decode(payload, context.field_only_read_next())
            if not files or all(stamp_of(path) == stamp for path, stamp in files.items()):
                for path in files:
                    context.opens(path)
                return sample
        sample, files = self._make_watching_files(record, paths, context)
        began = perf_counter()
        try:
            shelf.put(key, codec.encode(sample, files))
        except TypeError as error:
            raise context.fatal(error) from None
        context.spent("write", perf_counter() - began)
        if shelf.trouble:
            context.notice(
                f"cannot write to the cache in {printable(self._parent_folder)} "
                f"({shelf.trouble.strerror}). Training goes on, without caching the rest."
            )
        return sample

    def _make_watching_files(self, record: Any, known: list[str], context: SampleContext) -> tuple[Any, Any]:
        """The sample, and the files that built-in ops opened for it but the record does not name."""
        files: dict[str, Any] = {}
        outer = context.file_watcher

        def watch(path: str) -> None:
            if path not in known:
                files.setdefault(path, stamp_of(path))
            if outer:
                outer(path)

        context.file_watcher = watch
        try:
            return self._make(record, context), files
        finally:
            context.file_watcher = outer

    def _make(self, value: Any, context: SampleContext) -> Any:
        self._made += 1
        watched = self._made <= _WATCHED
        for stage in self._stages:
            began, given, before = perf_counter(), None, None
            if watched and not isinstance(stage.fn, Described):
                given, before = _copy_of(value), generators.snapshot()
            try:
                value = stage.apply(value, context)
            except Exception as error:
                add_note(error, f"headrace: in {stage.name}, before the cache")
                raise
            # Another thread may have moved a global generator, so only different results prove it.
            suspect = given is not None and generators.snapshot() != before
            if context.generator or context.dice or (suspect and _varies(stage, given, value, context)):
                raise context.fatal(_is_random(stage))
            context.spent(stage.name, perf_counter() - began)
        return value


def _copy_of(value: Any) -> Any:
    try:
        return copy.deepcopy(value)
    except Exception:
        return None


def _varies(stage: Stage, given: Any, result: Any, context: SampleContext) -> bool:
    try:
        first = fingerprint(result)
        return any(fingerprint(stage.apply(_copy_of(given), context)) != first for _ in range(_REPEATS))
    except Unfingerprintable:
        return False


def _is_random(stage: Stage) -> ValueError:
    return ValueError(
        f"{stage.name} is random, so .cache() after it would give the same draw in every epoch. Cache what "
        "comes before it, such as .map(Load(Resize(256))), and put the random ops after the cache."
    )


def _digest_of(stage: Stage, key: Any) -> bytes:
    try:
        return fingerprint((key, stage.fn), lenient=key is not None)
    except (Unfingerprintable, RecursionError) as error:
        raise TypeError(
            f".cache() cannot tell when {stage.name} changes, since it refers to a {error}. "
            'Pass key="v1" to stand for that, and change the key when the results should change.'
        ) from None


def cache_folders(node: Node) -> set[str]:
    found = set()
    for route in node.routes:
        found |= {stage.fn.folder for stage in route.stages if isinstance(stage.fn, Cache)}
        if parent := getattr(route.origin, "parent", None):
            found |= cache_folders(parent)
    return found
