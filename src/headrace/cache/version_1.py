"""Caches of version 1, whose samples are used where they lie.

Their entries have no list of the files that a map opened by itself and no stamps of remote objects, and may
hold secrets, or what a built-in op has since come to decode otherwise.
"""

from __future__ import annotations

import contextlib
import glob
import json
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any

import xxhash

from headrace.cache import codec
from headrace.cache.disk_store import DiskStore, wipe
from headrace.cache.maps import Maps
from headrace.cache.record_keys import stamp_of
from headrace.cache.url_secrets import NO_SECRETS, HoldsSecret, holds_secret
from headrace.cache.watch import Files, Objects
from headrace.core.context import Context
from headrace.core.described import Described
from headrace.io.urls import is_url, url_in

# Keys of the notes that are kept among the entries of version 2.
_OWNER, _WIPED = xxhash.xxh3_128_digest(b"owner of version 1"), xxhash.xxh3_128_digest(b"version 1 is wiped")
_WIPED_AT_ONCE = 4096
_TEXT_ARRAY = re.compile(rb'\["bytes",|"[<>|][SU]\d+"')
_RESULTS = ("image", "audio", "to_original")


class Version1:
    def __init__(self, folder: str, maps: Maps) -> None:
        self.store = DiskStore(folder, writes=False)
        self._maps = maps
        # The folder's time is that at which its last data file was begun.
        files = [folder, *glob.glob(os.path.join(glob.escape(folder), "*.data"))]
        self._filled_from = min(map(os.path.getmtime, files))

    @classmethod
    def open(cls, folder: str, maps: Maps, notes: DiskStore) -> Version1 | None:
        """It belongs to the first maps that find it, so a change that only their digest shows counts."""
        if not os.path.isdir(folder):
            return None
        digest = b"%x" % maps.digest
        if (owner := notes.get(_OWNER)) is None:
            notes.put(_OWNER, [digest])
        return cls(folder, maps) if owner in (None, digest) else None

    def files_if_current(
        self,
        record: Any,
        paths: list[str],
        sample: Any,
        files: Files,
        objects: Objects,
        context: Context,
    ) -> Files | None:
        """What to watch from now on, or None if only making the sample can tell whether it is right."""
        urls = list(filter(is_url, files))
        if self._maps.read_urls or not self._maps.has_own_code:
            urls += filter(None, [url_in(record)])
            if self._maps.read_urls and not urls:
                return None
        watched = dict(files)
        try:
            if any(stamp_of(path) != stamp for path, stamp in files.items()):
                return None
            for url in urls:
                stamp = objects.stamp_of(url, context)
                if not stamp or stamp.modified is None or stamp.modified + 1 > self._filled_from:
                    return None
                watched[url] = stamp.version
            return None if self._is_decoded_otherwise(record, paths, sample, files) else watched
        except MemoryError:
            raise
        except Exception:
            return None

    def _is_decoded_otherwise(self, record: Any, paths: list[str], sample: Any, files: Files) -> bool:
        ops = list(filter(_may_outdate, self._maps.ops.values()))
        given = {"path": os.fspath(record)} if isinstance(record, (str, os.PathLike)) else record
        if _may_outdate(first := self._maps.stages[0].fn):
            return first.outdates_cache_1(given)  # type: ignore[attr-defined, no-any-return]
        if not ops:
            return False
        # A function gave the op its record, which shows only in the sample and in the files that were read.
        fields = {k: v for k, v in sample.items() if k not in _RESULTS} if isinstance(sample, dict) else {}
        names = (
            [fields["path"]]
            if "path" in fields
            else [*files, *(p for p in paths if stamp_of(p) or is_url(p))]
        )
        fields |= given if isinstance(given, Mapping) else {}
        records = [fields] if "bytes" in fields else [fields | {"path": name} for name in names]
        return not records or any(op.outdates_cache_1(one) for op in ops for one in records)


def _may_outdate(op: Any) -> bool:
    return isinstance(op, Described) and type(op).outdates_cache_1 is not Described.outdates_cache_1


class Wiper:
    """Erases the entries with secrets from all the caches of version 1 in a folder, a few at a time.

    Looking them up would miss those of other maps, and those of URLs that have been signed again.
    """

    def __init__(self, folder: str, notes: DiskStore) -> None:
        self._folder, self._notes = folder, notes
        self._steps = self._wipe_all()
        self._lock = threading.Lock()

    def go_on(self, context: Context) -> None:
        with self._lock:
            for error in filter(None, islice(self._steps, _WIPED_AT_ONCE)):
                context.notice(
                    "a cache from an earlier release may hold passwords or signatures, and cannot be "
                    f"cleared of them ({error.strerror}). Delete the folders v1-* beside this one's."
                )

    def _wipe_all(self) -> Iterator[OSError | None]:
        paths = sorted(glob.glob(os.path.join(glob.escape(self._folder), "v1-*", "*.data")))
        failed = False
        if not paths or bytes(self._notes.get(_WIPED) or b"") == _state_of(paths):
            return
        for path in paths:
            try:
                yield from wipe(path, _entry_has_secret)
            except OSError as error:
                failed = True
                yield error
        if not failed:
            self._notes.put(_WIPED, [_state_of(paths)])


def has_secret(sample: Any, files: Files) -> bool:
    try:
        codec.encode([sample, list(files)], None, NO_SECRETS)
    except HoldsSecret:
        return True
    return False


def _entry_has_secret(read: Callable[[int], Any]) -> bool:
    """`read` gives the start of an entry."""
    outline = bytes(read(4 + int.from_bytes(read(4), "little")))[4:]
    if _TEXT_ARRAY.search(outline):
        arrays = bytes(read(1 << 62))[4 + len(outline) :]
        if holds_secret(arrays.replace(b"\0", b"").decode("latin-1")):
            return True
    with contextlib.suppress(ValueError):
        return b"://" in outline and any(map(holds_secret, _strings_in(json.loads(outline))))
    return holds_secret(outline.decode("latin-1"))  # it was cut off


def _strings_in(outline: Any) -> Iterator[str]:
    if isinstance(outline, str):
        yield outline
    elif isinstance(outline, (list, dict)):
        for part in outline:
            yield from _strings_in(part)


def _state_of(paths: list[str]) -> bytes:
    return xxhash.xxh3_128_digest(ascii(list(map(stamp_of, paths))).encode())
