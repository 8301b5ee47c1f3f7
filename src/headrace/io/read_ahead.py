"""Fetches the remote files of coming samples, many at once, so that no worker waits for storage.

It sleeps until a stage opens the URL that its record names, and again once such fetches go unused. So it
needs to know nothing about the stages, and costs local data and cache hits nothing.
"""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from headrace.core.context import Cancelled
from headrace.io.urls import url_in

if TYPE_CHECKING:
    from headrace.io.replies import Part
    from headrace.io.stamp import Stamp
    from headrace.io.stamps import Stamps

_MOST_AHEAD = 256
_UNUSED_IN_A_ROW = 32
# A request asks for this many times the usual size, since nothing tells an object's size beforehand.
_MARGIN = 4
# Of 48 kHz stereo. A recording that is larger than its segment could be is not fetched whole.
_BYTES_A_SECOND = 192_000
# By an object that lasts as long as its loader does.
_stamps: weakref.WeakKeyDictionary[Any, Stamps] = weakref.WeakKeyDictionary()

# Its position and its record.
Sample = tuple[int, Any]


class Samples(Protocol):
    def coming(self) -> Iterator[Sample]:
        """Those that are planned, and not done."""

    def plan_further(self) -> list[Sample]: ...


class Room(Protocol):
    """A part of the budget."""

    ceiling: int
    closed: bool

    def try_use(self, size: int) -> bool: ...

    def release(self, size: int) -> None: ...


@dataclass(eq=False)
class _Fetch:
    url: str
    # How much of the object its sample may need.
    useful: float
    future: Future[Part] | None = None
    size: int = 0
    in_flight: bool = False


class ReadAhead:
    """Only `take` and `stamp` are called without the budget's lock."""

    def __init__(
        self,
        room: Room,
        soon: Callable[[Callable[[], object]], None],
        lock: Any,
        samples: Samples,
        owner: Any,
    ) -> None:
        """`soon` runs a function under the lock. Stamps are remembered for as long as `owner` lives."""
        self._account, self._soon, self._lock, self._samples, self._owner = room, soon, lock, samples, owner
        self.is_awake = False
        # By position, in the order of their samples.
        self._started: dict[int, _Fetch] = {}
        self._waiting: dict[int, _Fetch] = {}
        self._taken: set[int] = set()
        self._in_flight = self._unused = 0
        self._usual_size = 0.0
        self._asking: list[Future[None]] = []

    def take(self, position: int, record: Any, url: str, is_unwanted: Callable[[], bool]) -> Part:
        from headrace.io import objects

        with self._lock:
            fetch = self._started.get(position) or self._waiting.get(position) or _fetch_for(record)
            if fetch and fetch.url != url:
                fetch = None  # another file, such as a mask or a substitute's
            if fetch and self.is_awake:
                self._claim(position)
        future = (fetch.future if fetch else None) or objects.start(objects.head(url))
        while future.cancelled() or not wait([future], 0.25).done or future.cancelled():
            if is_unwanted():
                future.cancel()
                raise Cancelled
            if future.cancelled():  # it gave way
                future = objects.start(objects.head(url))
        head = future.result()
        if fetch:
            with self._lock:
                self._drop(position)
                self._usual_size += (len(head.data) - self._usual_size) / (32 if self._usual_size else 1)
                if not self.is_awake and not self._account.closed:
                    self._wake(position)
                self._start_more()
        return head

    def stamp(self, record: Any, url: str) -> Stamp | None:
        """For a cache. With the first of its records' objects that is new, it asks about those to come."""
        from headrace.io import objects, stamps

        with self._lock:
            known = _stamps.get(self._owner) or _stamps.setdefault(self._owner, stamps.Stamps())
        if known.is_new(url):
            with self._lock:
                if url_in(record) == url and not self._account.closed:
                    self._asking = [asking for asking in self._asking if not asking.done()]
                    self._asking.append(objects.start(known.find_all(self._coming_urls())))
        return known.of(url)

    def _coming_urls(self) -> list[str]:
        coming = list(itertools.islice(self._samples.coming(), _MOST_AHEAD))
        while len(coming) < _MOST_AHEAD and (more := self._samples.plan_further()):
            coming += more
            if self.is_awake:
                self.offer(more)
        return [url for _, record in coming if (url := url_in(record))]

    def offer(self, samples: Iterable[Sample]) -> None:
        for position, record in samples:
            if fetch := _fetch_for(record):
                self._waiting.setdefault(position, fetch)

    def passed(self, positions: Iterable[int]) -> None:
        """Those samples are done with."""
        for position in positions:
            self._taken.discard(position)
            self._unused += self._drop(position)
        if self._unused >= _UNUSED_IN_A_ROW:
            self._sleep()
        self._start_more()

    def close(self) -> None:
        self._sleep()
        for asking in self._asking:
            asking.cancel()

    def give_way(self, account: object) -> bool:
        if account is self._account or not self._started:
            return False
        self._put_back()
        return True

    def _put_back(self) -> None:
        position, fetch = next(reversed(self._started.items()))
        self._drop(position)
        self._waiting = {position: _Fetch(fetch.url, fetch.useful), **self._waiting}

    def _claim(self, position: int) -> None:
        was_known = self._knows(position)
        self._taken.add(position)
        if position in self._started:
            self._unused = 0
        self._waiting.pop(position, None)
        if not was_known:  # its job gave way and is done again, so the samples after it are missing too
            self._offer_missing()
            self._start_more()

    def _knows(self, position: int) -> bool:
        return position in self._started or position in self._waiting or position in self._taken

    def _offer_missing(self) -> None:
        """They go first, in place of the fetches that are needed last."""
        missing = {
            position: fetch
            for position, record in self._samples.coming()
            if not self._knows(position) and (fetch := _fetch_for(record))
        }
        for _ in range(min(len(missing), len(self._started))):
            self._put_back()
        self._waiting = missing | self._waiting

    def _wake(self, taken: int) -> None:
        self.is_awake, self._unused = True, 0
        self._taken = {taken}
        self._offer_missing()

    def _sleep(self) -> None:
        self.is_awake = False
        self._waiting.clear()
        for position in list(self._started):
            self._drop(position)

    def _start_more(self) -> None:
        if not self.is_awake:
            return
        from headrace.io import objects

        while self._in_flight < objects.MOST_IN_FLIGHT and len(self._started) < _MOST_AHEAD:
            if not self._waiting:
                if not (more := self._samples.plan_further()):
                    return
                self.offer(more)
                continue
            position, fetch = next(iter(self._waiting.items()))
            most = int(min(_MARGIN * self._usual_size, self._account.ceiling // 16, fetch.useful))
            most = max(most, objects.HEAD_BYTES)
            if not self._resize(fetch, most):
                return
            self._drop_started(position)
            self._started[position] = self._waiting.pop(position)
            self._in_flight, fetch.in_flight = self._in_flight + 1, True
            fetch.future = objects.start(self._fetch(fetch, objects.head, most))

    async def _fetch(self, fetch: _Fetch, read_head: Callable[..., Any], most: int) -> Part:
        import asyncio

        def may_grow(size: int) -> bool:
            if size > min(self._account.ceiling // 4, fetch.useful):
                return False
            with self._lock:
                return fetch.in_flight and self._resize(fetch, size)

        size = 0
        if task := asyncio.current_task():  # or asyncio prints the error of one that fails as it is cancelled
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
        try:
            head: Part = await read_head(fetch.url, most, may_grow)
            size = len(head.data)
            return head
        finally:
            self._soon(lambda: self._arrived(fetch, size))

    def _arrived(self, fetch: _Fetch, size: int) -> None:
        if fetch.in_flight:
            self._settle(fetch, size)
            self._start_more()

    def _settle(self, fetch: _Fetch, size: int) -> None:
        self._in_flight, fetch.in_flight = self._in_flight - fetch.in_flight, False
        self._resize(fetch, size)

    def _resize(self, fetch: _Fetch, size: int) -> bool:
        if size <= fetch.size:
            self._account.release(fetch.size - size)
        elif not self._account.try_use(size - fetch.size):
            return False
        fetch.size = size
        return True

    def _drop(self, position: int) -> bool:
        self._waiting.pop(position, None)
        return self._drop_started(position)

    def _drop_started(self, position: int) -> bool:
        if (fetch := self._started.pop(position, None)) and fetch.future:
            self._settle(fetch, 0)
            fetch.future.cancel()
        return fetch is not None


def _fetch_for(value: Any) -> _Fetch | None:
    if not (url := url_in(value)):
        return None
    seconds = value.get("duration") if isinstance(value, dict) and "offset" in value else None
    return _Fetch(url, seconds * _BYTES_A_SECOND if isinstance(seconds, (int, float)) else math.inf)
