"""The files and remote objects that one sample is made from, and whether they have changed since."""

from __future__ import annotations

import sys
from functools import cached_property
from typing import TYPE_CHECKING, Any

from headrace.cache import opens
from headrace.cache.record_keys import paths_in, stamp_of
from headrace.core.context import Context
from headrace.core.described import Described
from headrace.io import watching
from headrace.io.urls import is_url

if TYPE_CHECKING:
    from headrace.io.stamp import Stamp
    from headrace.io.stamps import Stamps

# Each path with its stamp, None if it is missing; each URL with its version, None if storage tells none.
Files = dict[str, Any]


class Objects:
    """Asks about each remote object once. It lasts for one run."""

    # Cleared once storage refuses what a map may read with credentials of its own.
    answers_for_maps = True

    def stamp_of(self, url: str, context: Context) -> Stamp | None:
        stamp: Any = context.storage.stamp(url) if context.storage else NotImplemented
        return self._stamps.of(url) if stamp is NotImplemented else stamp

    def version_of(self, url: str, context: Context) -> str | None:
        stamp = self.stamp_of(url, context)
        return stamp.version if stamp else None

    def are_unchanged(self, files: Files, context: Context) -> bool:
        try:
            return all(
                stamp == (self.version_of(path, context) if is_url(path) else stamp_of(path))
                for path, stamp in files.items()
            )
        except OSError:
            return False  # making the sample says what is wrong

    @cached_property
    def _stamps(self) -> Stamps:
        from headrace.io.stamps import Stamps  # asyncio and ssl are slow to import

        return Stamps()


class Watch:
    """Files that the record names are left out, since their stamps are in its key."""

    def __init__(self, named: list[str], objects: Objects, context: Context, is_check: bool) -> None:
        self.files: Files = {}
        # Those of them that no built-in op opened.
        self.own: set[str] = set()
        # The built-in ops that opened any.
        self.ops: list[Described] = []
        self.is_check = is_check
        self._named, self._objects, self._context = named, objects, context
        self._written: set[str] = set()
        self._fetched: set[str] = set()
        self._outer = watching.this_thread.watcher

    def __call__(self, path: str) -> None:
        """A built-in op, or `read_bytes`, is about to open it."""
        self._add(path)
        self.own.discard(path)
        if isinstance(op := sys._getframe(2).f_locals.get("self"), Described):
            self.ops.append(op)

    def saw(self, action: str, path: str) -> None:
        if action == opens.WRITE:
            self._written.add(path)
        elif is_url(path):
            # The record's spelling has the password, if there is one.
            target = "/" + path.split("/", 3)[-1]
            self._fetched.add(
                next((url for url in self._named if is_url(url) and url.endswith(target)), path)
            )
        elif path not in self.files and path not in self._named:
            self._add(path)
            self.own.add(path)

    def passes_on(self, value: Any) -> None:
        """A function is given this, and may open what it names in a way that does not show."""
        for path in paths_in(value):
            if stamp_of(path):
                self.saw(opens.READ, path)

    def finish(self) -> None:
        for path, stamp in list(self.files.items()):
            was_temporary = not is_url(path) and stamp and not stamp_of(path)
            if path in self._written or was_temporary:
                del self.files[path]
                self.own.discard(path)
        for url in self._fetched - self.files.keys() if self._objects.answers_for_maps else ():
            try:
                if version := self._objects.version_of(url, self._context):
                    self.files[url] = version
                    self.own.add(url)
            except (OSError, ImportError):
                self._objects.answers_for_maps = False
        for path in self.files if self._outer else ():
            watching.opens(path)

    def _add(self, path: str) -> None:
        if path in self.files:
            return
        if is_url(path):
            self.files[path] = self._objects.version_of(path, self._context)
        elif path not in self._named:
            self.files[path] = stamp_of(path)
