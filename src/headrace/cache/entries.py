"""Gives each record's sample: from its entry if that is still right, and otherwise made anew."""

from __future__ import annotations

import os
import threading
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

from xxhash import xxh3_128_digest

from headrace.cache import codec, version_1
from headrace.cache.disk_store import DiskStore
from headrace.cache.fingerprint import Unfingerprintable
from headrace.cache.generations import Generations
from headrace.cache.likeness import are_alike
from headrace.cache.mapping import Mapped
from headrace.cache.maps import Maps, Varies
from headrace.cache.record_keys import identity_of, paths_in, stamps_of
from headrace.cache.spot_checks import SpotChecks
from headrace.cache.url_secrets import HoldsSecret, Secrets, unsigned
from headrace.cache.watch import Files, Objects, Watch
from headrace.core.context import Context
from headrace.core.errors import printable
from headrace.core.protocols import LATER, Group
from headrace.io.urls import is_url
from headrace.io.watching import opens, this_thread

# The writer of the samples of version 1 that were taken over without being made.
_VERSION_1 = "1"
# For each cache, the files that its maps have read once in this process, and may still be using.
_kept_files: defaultdict[str, Files] = defaultdict(dict)


class _Request:
    __slots__ = ("context", "generation", "key", "paths", "record", "secrets", "stamps")
    record: Any
    paths: list[str]
    stamps: list[Any]
    secrets: Secrets
    generation: int
    key: bytes
    context: Context


class Entries:
    """For the threads of one process.

    Beside its sample an entry holds `[writer, run, files, is_old]`. If `is_old`, the sample is that of
    version 1. A file of `[None, None]` cannot be checked, so the entry serves only the run that made it.
    """

    def __init__(self, maps: Maps, run: str, folder: str, old_folder: str) -> None:
        self._maps, self._run, self._folder = maps, run, folder
        self._store, self._generations = DiskStore(folder), Generations(folder)
        self._old = version_1.Version1.open(old_folder, maps, self._store)
        self._wiper = version_1.Wiper(os.path.dirname(folder), self._store)
        self._checks, self._objects = SpotChecks(maps.length), Objects()
        self._lock = threading.Lock()
        self._pass = self._writer = ""
        self._seed = maps.digest & (1 << 63) - 1
        self._kept = _kept_files[folder]
        self._listed: tuple[int, str, Files] | None = None
        # The generations in which this run's own entries turned out different.
        self._changed_in: set[int] = set()
        # What is known of entries of version 1, where it cannot be written. None: it is out of date.
        self._unwritten: dict[bytes, list[Any] | None] = {}

    def start_pass(self, name: str) -> None:
        if name != self._pass:
            with self._lock:
                if name != self._pass:
                    self._checks.start_pass()
                    if self._generations.has_changed_files(number := self._generations.current(), self._run):
                        self._generations.end(number)
                    self._writer = self._pass = name

    def sample_for(
        self, record: Any, context: Context, field: str | None = None, conditions: list[Any] | None = None
    ) -> Any:
        request = self._request_for(record, paths := paths_in(record), stamps_of(paths), context)
        sample, notes, mapping = self._look_up(request, field)
        if not notes or (mapping and not mapping.is_intact()) or not self._are_unchanged(notes, request):
            is_new = notes or not self._old or request.generation
            return self._add(request) if is_new else self._take_over(request)
        if self._maps.has_own_code and (self._checks.is_due(notes[0]) or _is_checking()):
            return self._check(request, sample, notes)
        if mapping and conditions is not None:
            conditions.append(mapping.is_intact)
        return sample

    def hits_for(self, records: list[Any], group: Group) -> list[Any]:
        """Those that need no more than their files' stamps, which are asked for all at once.

        The next stage may read their arrays where they lie, so the mappings are looked at after it.
        """
        if not (field := group.following.only_reads if group.following else None):
            return [LATER] * len(records)
        named = list(map(paths_in, records))
        stamps = iter(stamps_of([path for paths in named for path in paths]))
        samples, watched, mappings = list[Any](), list[Any](), set()
        checks = self._checks if self._maps.has_own_code else None
        for record, paths in zip(records, named, strict=True):
            request = self._request_for(record, paths, [next(stamps) for _ in paths], group.context)
            sample, notes, mapping = self._look_up(request, field)
            if not notes or not mapping or (checks and checks.would_be_due(notes[0])):
                sample = LATER
            else:
                mappings.add(mapping)
                for path, stamp in notes[2]:
                    watched.append((len(samples), path, stamp))
            samples.append(sample)
        for number in _changed(watched):
            samples[number] = LATER
        group.conditions += [mapping.is_intact for mapping in mappings]
        return samples

    def _look_up(self, request: _Request, field: str | None) -> tuple[Any, Any, Mapped | None]:
        """The sample, its notes and the mapping that it was read from. Without notes there is none."""
        sample, notes, mapping = _read(self._store, request.key, request.secrets, field)
        if self._unwritten and not notes:
            notes = self._unwritten.get(request.key)
        if notes and notes[3]:
            if (notes[0] == _VERSION_1 and self._maps.open_files) or (mapping and not mapping.is_intact()):
                return None, None, None
            sample, old_files, mapping = self._read_old(request, field)
            notes = notes if old_files is not None else None
        return sample, notes, mapping

    def _request_for(self, record: Any, paths: list[str], stamps: list[Any], context: Context) -> _Request:
        request, maps = _Request(), self._maps
        request.record, request.context, request.secrets = record, context, maps.secrets
        request.paths, request.stamps = paths, stamps
        request.generation = self._generations.current() if maps.has_own_code else 0
        for path in paths:
            if ":/" in path:
                request.secrets = maps.secrets.with_record([path for path in paths if ":/" in path])
                record = unsigned(record)
                self._wiper.go_on(context)
                break
        try:
            request.key = xxh3_128_digest(identity_of(record, stamps), self._seed + request.generation)
        except Unfingerprintable as error:
            raise context.fatal(TypeError(f".cache() cannot key a record with a {error}")) from None
        return request

    def _are_unchanged(self, notes: list[Any], request: _Request) -> bool:
        _, run, files, _ = notes
        if not files:
            return True
        if [None, None] in files and run != self._run:
            return False
        try:
            named = {request.secrets.reveal(path): stamp for path, stamp in files if path is not None}
        except KeyError:
            return False
        if not self._objects.are_unchanged(named, request.context):
            return False
        for path in named if this_thread.watcher else ():
            opens(path)
        return True

    def _check(self, request: _Request, stored: Any, notes: list[Any]) -> Any:
        began = perf_counter()
        sample, _ = self._make(request, is_new=False)
        if are_alike(stored, sample):
            self._vouch_for(notes[0], perf_counter() - began)
            return sample
        return self._outdate(request, notes[1])

    def _vouch_for(self, writer: str, seconds: float) -> None:
        # Writing under its name keeps the writers few, and with them the checks.
        if self._checks.passed(writer, seconds) and writer != _VERSION_1:
            self._writer = writer

    def _outdate(self, request: _Request, run: str) -> Any:
        context = request.context
        self._generations.end(request.generation)
        self._checks.start_run()
        self._writer = self._pass
        if run == self._run and context.pass_name:
            self._changed_in.add(request.generation)
            if len(self._changed_in) > 1:
                raise context.fatal(self._maps.varies_error())
        sample = self._add(self._request_for(request.record, request.paths, request.stamps, context))
        context.notice(
            f"the maps before .cache({printable(os.path.dirname(self._folder))!r}) no longer give what is "
            "stored there, so all of its samples are made anew."
        )
        return sample

    def _read_old(self, request: _Request, field: str | None) -> tuple[Any, Files | None, Mapped | None]:
        if not self._old:
            return None, None, None
        key = xxh3_128_digest(identity_of(request.record, request.stamps))
        return _read(self._old.store, key, request.secrets, field)

    def _take_over(self, request: _Request) -> Any:
        """The sample of version 1, if there is one and it is right."""
        assert self._old
        maps, context = self._maps, request.context
        stored, files, mapping = self._read_old(request, None)
        if (
            files is None
            or (mapping and not mapping.is_intact())
            or self._unwritten.get(request.key, True) is None
        ):
            return self._add(request)
        if version_1.has_secret(stored, files):
            return self._add(request)
        ask = partial(self._old.files_if_current, request.record, request.paths, stored, files, self._objects)
        is_due = maps.has_own_code and (maps.open_files or self._checks.is_due(_VERSION_1))
        if not is_due and (watched := ask(context)) is not None:
            self._put(request, None, watched, _VERSION_1, is_old=True)
            for path in watched:
                opens(path)
            return stored
        began = perf_counter()
        sample, watched = self._make(request, is_new=False)
        if are_alike(stored, sample):
            self._vouch_for(_VERSION_1, perf_counter() - began)
            self._put(request, None, watched, self._writer, is_old=True)
            return sample
        if is_due and not maps.open_files and ask(context) is not None:
            return self._outdate(request, _VERSION_1)
        if maps.has_own_code:
            sample, watched = self._make(request, is_new=True)  # it may differ because a map is random
        self._put(request, sample, watched, self._writer)
        if self._store.trouble:
            self._unwritten[request.key] = None
        return sample

    def _add(self, request: _Request) -> Any:
        sample, files = self._make(request, is_new=True)
        self._put(request, sample, files, self._writer)
        return sample

    def _make(self, request: _Request, is_new: bool) -> tuple[Any, Files]:
        context = request.context
        new_watch = partial(Watch, request.paths, self._objects, context, not is_new or _is_checking())
        try:
            return self._maps.make(request.record, context, new_watch, self._kept, is_new)
        except Varies as varies:
            self._generations.end(request.generation)
            raise context.fatal(varies.args[0]) from None

    def _put(self, request: _Request, sample: Any, files: Files, writer: str, is_old: bool = False) -> None:
        context, store, began = request.context, self._store, perf_counter()
        watched = [_watched(path, stamp, request.secrets.hide) for path, stamp in files.items()]
        notes = [writer, self._run, watched, is_old]
        if self._maps.secrets.are_there or any(map(is_url, files)):
            self._wiper.go_on(context)
        try:
            self._list_kept_files(request.generation)
            store.put(request.key, codec.encode(sample, notes, request.secrets))
        except TypeError as error:
            raise context.fatal(error) from None
        except HoldsSecret:
            self._wiper.go_on(context)
            context.notice(
                "some samples are not cached, since they hold a URL with a password or a signature that is "
                "not their record's. Put the URL in the record, or leave it out of the sample."
            )
        if is_old:
            if store.trouble:
                self._unwritten[request.key] = notes
            return
        context.spent("write", perf_counter() - began)
        if store.trouble:
            context.notice(
                f"cannot write to the cache in {printable(os.path.dirname(self._folder))} "
                f"({store.trouble.strerror}). Training goes on, without caching the rest."
            )

    def _list_kept_files(self, generation: int) -> None:
        if not self._kept or self._store.trouble:
            return
        with self._lock:
            run, kept = self._run, dict(self._kept)
            listed = self._listed[2] if self._listed and self._listed[:2] == (generation, run) else {}
            if kept != listed:
                new = {path: stamp for path, stamp in kept.items() if listed.get(path, ()) != stamp}
                try:
                    self._generations.depend_on(generation, run, new)
                except OSError as error:
                    self._store.trouble = error
                self._listed = generation, run, kept


def _read(
    store: DiskStore, key: bytes, secrets: Secrets, field: str | None
) -> tuple[Any, Any, Mapped | None]:
    """The sample, what is stored beside it, and the mapping to believe it by. Or three Nones."""
    payload, mapping = store.view(key)
    if payload is not None:
        try:
            return *codec.decode(payload, secrets, field), mapping
        except Exception as error:
            if not isinstance(error, KeyError) and (not mapping or mapping.is_intact()):
                raise
    return None, None, None


def _changed(watched: list[tuple[int, Any, Any]]) -> list[int]:
    """Of these numbers with a file and its stamp, those whose file has changed or is not a local one."""
    paths = [path if type(path) is str and "://" not in path else "" for _, path, _ in watched]
    return [
        number
        for (number, _, then), path, now in zip(watched, paths, stamps_of(paths), strict=True)
        if now != then or not path
    ]


def _watched(path: str, stamp: Any, hide: Callable[[str], Any]) -> list[Any]:
    try:
        return [None, None] if stamp is None and is_url(path) else [hide(path), stamp]
    except HoldsSecret:
        return [None, None]


def _is_checking() -> bool:
    """Whether a later cache is comparing one of its entries, which a hit here would spoil."""
    return isinstance(watch := this_thread.watcher, Watch) and watch.is_check
