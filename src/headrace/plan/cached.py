"""`.cache`: one stage that stands for all those before it, and keeps their results on disk."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from time import perf_counter
from typing import Any

import xxhash

from headrace.core import generators
from headrace.core.context import SampleContext, current
from headrace.core.described import Described
from headrace.core.errors import add_note, printable
from headrace.core.nest import is_flat
from headrace.plan.nodes import Map, Node, Route
from headrace.plan.stages import Stage
from headrace.store import codec
from headrace.store.fingerprint import Unfingerprintable, fingerprint
from headrace.store.shelf import Shelf

VERSION = 1
# A process watches the global generators during this many of its first results.
_WATCHED = 32
_REPEATS = 12
_LONGEST_PATH = 4096


class Cached(Map):
    def __init__(self, parent: Node, folder: str, key: Any, made: dict[Any, Any] | None = None) -> None:
        self.parent = parent
        self.length = parent.length
        self.stable = parent.stable
        self._settings = folder, key
        self._made = {} if made is None else made
        self.routes = tuple(replace(route, stages=self._stages_for(route)) for route in parent.routes)

    def over(self, parent: Node) -> Map:
        return Cached(parent, *self._settings, self._made)

    def _stages_for(self, route: Route) -> tuple[Stage, ...]:
        if route.stages not in self._made:
            # A source in memory gives the record that keys the rest. Any other is itself worth skipping.
            split = 1 if route.stages[0].is_lookup else 0
            before, inner = route.stages[:split], route.stages[split:]
            if inner:
                # It takes the last one's number, so that the stages after it keep their randomness.
                before += (Stage(Cache(inner, *self._settings), inner[-1].number, "cache"),)
            self._made[route.stages] = before
        stages: tuple[Stage, ...] = self._made[route.stages]
        return stages


class Cache(Described):
    def __init__(self, stages: tuple[Stage, ...], folder: str, key: Any) -> None:
        for stage in stages:
            if isinstance(stage.fn, Described) and stage.fn.is_random:
                raise _is_random(stage)
        self._stages = stages
        self._name = f"v{VERSION}-{fingerprint([_digest_of(stage, key) for stage in stages]).hex()}"
        self.folder = os.path.join(folder, self._name)
        self._shelves: dict[int, Shelf] = {}
        self._made = 0

    def description(self) -> str:
        return self._name

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_arguments"} | {"_shelves": {}}

    def __call__(self, record: Any) -> Any:
        context, shelf = current(), self._shelves.get(os.getpid()) or self._open()
        try:
            key = _key_of(record)
        except Unfingerprintable as error:
            raise context.fatal(TypeError(f".cache() cannot key a record with a {error}")) from None
        if (payload := shelf.get(key)) is not None:
            return codec.decode(payload, context.field_only_read_next())
        sample = self._make(record, context)
        began = perf_counter()
        shelf.put(key, self._encoded(sample, context))
        context.spent("write", perf_counter() - began)
        if shelf.trouble:
            context.notice(
                f"cannot write to the cache in {printable(os.path.dirname(self.folder))} "
                f"({shelf.trouble.strerror}). Training goes on, without caching the rest."
            )
        return sample

    def _open(self) -> Shelf:
        """Threads that race here all end up with the first one's."""
        return self._shelves.setdefault(os.getpid(), Shelf(self.folder, mapped=True))

    def _make(self, value: Any, context: SampleContext) -> Any:
        self._made += 1
        watched = self._made <= _WATCHED
        for stage in self._stages:
            began, before = perf_counter(), generators.snapshot() if watched else None
            given = _copy_of(value) if watched else None
            try:
                value = stage.apply(value, context)
            except Exception as error:
                add_note(error, f"headrace: in {stage.name}, before the cache")
                raise
            # Another thread may have moved a global generator, so only different results prove it.
            suspect = before is not None and given is not None and generators.snapshot() != before
            if context.generator or context.dice or (suspect and _varies(stage, given, value, context)):
                raise context.fatal(_is_random(stage))
            context.spent(stage.name, perf_counter() - began)
        return value

    @staticmethod
    def _encoded(sample: Any, context: SampleContext) -> list[Any]:
        try:
            return codec.encode(sample)
        except TypeError as error:
            raise context.fatal(error) from None


def _copy_of(value: Any) -> Any:
    """Enough for a function that sets fields of its record. Anything else is used as it is."""
    return dict(value) if type(value) is dict else value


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
    is_built_in = isinstance(stage.fn, Described)
    try:
        return fingerprint((key, stage.fn if key is None or (is_built_in and _is_plain(stage.fn)) else None))
    except (Unfingerprintable, RecursionError) as error:
        raise TypeError(
            f".cache() cannot tell when {stage.name} changes, since it refers to a {error}. "
            'Pass key="v1" to stand for your functions, and change it when you change them.'
        ) from None


def _is_plain(op: Any) -> bool:
    try:
        return bool(fingerprint(op))
    except Unfingerprintable:
        return False


def _key_of(record: Any) -> bytes:
    """The record's content, and the size and times of the files that it names."""
    if type(record) is dict and is_flat(record.values()) and "bytes" not in record:
        content: Any = record
    else:
        content = record if type(record) in (str, int) else fingerprint(record)
    stamps = []
    for path in _paths_in(record):
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            continue
        stamps.append((status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return xxhash.xxh3_128_digest(ascii((content, stamps)).encode())


def _paths_in(record: Any) -> list[Any]:
    """Whatever could be one: a string that names no file adds nothing to the key."""
    values = (
        record.values()
        if isinstance(record, Mapping)
        else record
        if type(record) in (tuple, list)
        else [record]
    )
    return [
        value
        for value in values
        if (type(value) is str and len(value) < _LONGEST_PATH and ("." in value or "/" in value))
        or hasattr(value, "__fspath__")
    ]


def cache_folders(node: Node) -> set[str]:
    found = set()
    for route in node.routes:
        found |= {stage.fn.folder for stage in route.stages if isinstance(stage.fn, Cache)}
        if parent := getattr(route.origin, "parent", None):
            found |= cache_folders(parent)
    return found
