"""`.cache`: one stage that stands for all those before it, and keeps their results on disk."""

from __future__ import annotations

import os
import secrets
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from time import monotonic
from typing import Any

from headrace.cache.entries import Entries
from headrace.cache.fingerprint import Unfingerprintable, fingerprint
from headrace.cache.maps import Maps, random_error
from headrace.core.context import Context, PassName, current
from headrace.core.described import Described
from headrace.core.protocols import Group, Stage
from headrace.plan.nodes import Map, Node, Route
from headrace.plan.partners import EarlierStages
from headrace.plan.stages import PlannedStage

VERSION = 2
# Without a loader, a pause of this length ends a pass: someone may have been typing.
_PAUSE_SECONDS = 2.0
_MOST_LOADERS = 8


class Cached(Map):
    def __init__(
        self, parent: Node, folder: str, key: Any, caches: dict[Any, PlannedStage] | None = None
    ) -> None:
        self.parent = parent
        self.length = parent.length
        self.stable = parent.stable
        self._folder, self._key = folder, key
        self._caches = {} if caches is None else caches
        self.routes = tuple(replace(route, stages=self._stages_for(route)) for route in parent.routes)

    def over(self, parent: Node) -> Map:
        return Cached(parent, self._folder, self._key, self._caches)

    def _stages_for(self, route: Route) -> tuple[PlannedStage, ...]:
        # A source in memory gives the record that keys the rest. Any other is itself worth skipping.
        split = 1 if route.stages[0].is_lookup else 0
        before, inner = route.stages[:split], route.stages[split:]
        if inner and inner not in self._caches:
            # A key hides much of what tells the branches of a concat apart.
            key = None if self._key is None else (self._key, len(self._caches))
            cache = Cache(inner, self._folder, key, self.length)
            # It takes the last one's number, so that the stages after it keep their randomness.
            self._caches[inner] = cache.planned(inner[-1].number)
        return (*before, self._caches[inner]) if inner else before


class Cache(Described, Stage):
    is_built_in = runs_many = True

    def __init__(self, stages: tuple[PlannedStage, ...], folder: str, key: Any, length: int) -> None:
        for stage in stages:
            if isinstance(stage.fn, Described) and stage.fn.is_random:
                raise random_error(stage)
            _digest_of(stage, key)
        self._stages, self._parent_folder, self._key, self._length = stages, folder, key, length
        self._digest = ""
        # By process and loader.
        self._entries: dict[tuple[int, str], Entries] = {}
        self._locks: dict[int, threading.Lock] = {}
        self._own_pass = PassName(_new_name(), _new_name())
        self._last_asked = -1, 0.0

    def planned(self, number: int) -> PlannedStage:
        """Its results are new objects, and its hits run none of the user's code but for checks."""
        is_users = any(stage.is_users_code for stage in self._stages)
        return PlannedStage(self, number, "cache", is_users_code=is_users, run_many=self.run_many)

    def description(self) -> str:
        """Taken at first use, since a notebook may set a global after the pipeline is built."""
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if not self._digest:
                self._maps = Maps(self._stages, self._length, lenient=self._key is not None)
                self._digest = fingerprint([_digest_of(stage, self._key) for stage in self._stages]).hex()
        return f"v1-{self._digest}"  # it is part of a later cache's fingerprint, in every version

    def wrapped(self) -> list[Any]:
        return [stage.fn for stage in self._stages]

    @property
    def folders(self) -> tuple[str, str]:
        """Its own, and that of version 1."""
        old = os.path.join(self._parent_folder, self.description())
        return os.path.join(self._parent_folder, f"v{VERSION}-{self._digest}"), old

    def __getstate__(self) -> dict[str, Any]:
        self.description()
        return vars(self) | {"_arguments": None, "_entries": {}, "_locks": {}}

    def __call__(self, record: Any) -> Any:
        context = current()
        return self._entries_for(context).sample_for(record, context)

    def lend(self, sample: Any, field: str, conditions: list[Callable[[], bool]]) -> Any:
        context = current()
        return self._entries_for(context).sample_for(sample, context, field, conditions)

    def run_many(self, samples: list[Any], group: Group) -> list[Any]:
        return self._entries_for(group.context).hits_for(samples, group)

    def _entries_for(self, context: Context) -> Entries:
        name = context.pass_name or self._pass_without_loader(context.position)
        if (entries := self._entries.get(key := (os.getpid(), name.loader))) is None:
            folders = self.folders
            with self._locks[os.getpid()]:
                entries = self._entries.get(key) or Entries(self._maps, name.loader, *folders)
                self._entries = dict(list(self._entries.items())[-_MOST_LOADERS:]) | {key: entries}
        entries.start_pass(name.epoch)
        return entries

    def _pass_without_loader(self, position: int) -> PassName:
        (last, then), now = self._last_asked, monotonic()
        if position in (0, last) or now - then > _PAUSE_SECONDS:
            self._own_pass = self._own_pass._replace(epoch=_new_name())
        self._last_asked = position, now
        return self._own_pass


def _new_name() -> str:
    return secrets.token_urlsafe(6)


def _digest_of(stage: PlannedStage, key: Any) -> bytes:
    try:
        return fingerprint((key, stage.fn), lenient=key is not None)
    except (Unfingerprintable, RecursionError) as error:
        raise TypeError(
            f".cache() cannot tell when {stage.name} changes, since it refers to a {error}. "
            'Pass key="v1" to stand for that, and change the key when the results should change.'
        ) from None


def cache_folders(node: Node) -> set[str]:
    return {folder for cache in _caches_in(node) for folder in cache.folders}


def _caches_in(node: Node) -> Iterator[Cache]:
    for route in node.routes:
        functions = [stage.fn for stage in route.stages]
        functions += [inner for fn in functions if isinstance(fn, EarlierStages) for inner in fn.wrapped()]
        yield from (fn for fn in functions if isinstance(fn, Cache))
        if parent := getattr(route.origin, "parent", None):
            yield from _caches_in(parent)
