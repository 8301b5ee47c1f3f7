"""Fetches the remote files of coming samples, many at once, so that no worker waits for storage.

It sleeps until a stage opens the URL that its record names, and again once such fetches go unused. So it
needs to know nothing about the stages, and costs local data and cache hits nothing.
"""

from __future__ import annotations

import itertools
import math
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from headrace.engine.budget import Account, Cancelled
from headrace.engine.buffers import Pool
from headrace.io.urls import url_in
from headrace.plan.schedule import Work

if TYPE_CHECKING:
    from headrace.io.replies import Part
    from headrace.io.stamp import Stamp
    from headrace.io.stamps import Stamps

READ_AHEAD_SHARE = 1 / 4
_MOST_AHEAD = 256
_UNUSED_IN_A_ROW = 32
# A request asks for this many times the usual size, since nothing tells an object's size beforehand.
_MARGIN = 4
# Of 48 kHz stereo. A recording that is larger than its segment could be is not fetched whole.
_BYTES_A_SECOND = 192_000
# By the pool, which lasts as long as its loader does.
_stamps: weakref.WeakKeyDictionary[Pool, Stamps] = weakref.WeakKeyDictionary()


class Samples(Protocol):
    """A queue, as its read-ahead sees it."""

    @property
    def last_served(self) -> int: ...

    def coming(self) -> Iterator[tuple[Work, int]]:
        """The slots that are planned, and not done."""

    def plan_further(self) -> Work | None: ...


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

    def __init__(self, pool: Pool, samples: Samples) -> None:
        self._samples = samples
        self._pool, self._budget = pool, pool.budget
        self._account = Account(pool, self, sys.maxsize, int(pool.budget.limit * READ_AHEAD_SHARE))
        self.is_awake = False
        # By position, in the order of their samples.
        self._started: dict[int, _Fetch] = {}
        self._waiting: dict[int, _Fetch] = {}
        self._taken: set[int] = set()
        self._in_flight = self._unused = 0
        self._usual_size = 0.0
        self._asking: list[Future[None]] = []

    def take(self, work: Work, slot: int, url: str, is_unwanted: Callable[[], bool]) -> Part:
        from headrace.io import objects

        position = work.positions[slot]
        with self._budget.lock:
            fetch = self._started.get(position) or self._waiting.get(position) or _fetch_for(work, slot)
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
            with self._budget.lock:
                self._drop(position)
                self._usual_size += (len(head.data) - self._usual_size) / (32 if self._usual_size else 1)
                if not self.is_awake and not self._account.closed:
                    self._wake(position)
                self._start_more()
        return head

    def stamp(self, work: Work, slot: int, url: str) -> Stamp | None:
        """For a cache. With the first of its records' objects that is new, it asks about those to come."""
        from headrace.io import objects, stamps

        with self._budget.lock:
            known = _stamps.get(self._pool) or _stamps.setdefault(self._pool, stamps.Stamps())
        if known.is_new(url):
            with self._budget.lock:
                if (own := _fetch_for(work, slot)) and own.url == url and not self._account.closed:
                    self._asking = [asking for asking in self._asking if not asking.done()]
                    self._asking.append(objects.start(known.find_all(self._coming_urls())))
        return known.of(url)

    def _coming_urls(self) -> list[str]:
        coming = list(itertools.islice(self._samples.coming(), _MOST_AHEAD))
        while len(coming) < _MOST_AHEAD and (work := self._samples.plan_further()):
            coming += [(work, slot) for slot in range(len(work.inputs))]
            if self.is_awake:
                self.offer(work, range(len(work.inputs)))
        return [fetch.url for work, slot in coming if (fetch := _fetch_for(work, slot))]

    def offer(self, work: Work, slots: Iterable[int]) -> None:
        for slot in slots:
            if fetch := _fetch_for(work, slot):
                self._waiting.setdefault(work.positions[slot], fetch)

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
        self._account.close()
        for asking in self._asking:
            asking.cancel()

    # As the budget's tenant

    @property
    def last_served(self) -> int:
        return self._samples.last_served

    def is_urgent(self, account: Account) -> bool:
        return False

    def give_way(self, account: Account) -> bool:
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
            work.positions[slot]: fetch
            for work, slot in self._samples.coming()
            if not self._knows(work.positions[slot]) and (fetch := _fetch_for(work, slot))
        }
        for _ in range(min(len(missing), len(self._started))):
            self._put_back()
        self._waiting = missing | self._waiting

    def _wake(self, taken: int) -> None:
        self.is_awake, self._unused = True, 0
        self._budget.tenants.append(self)
        self._taken = {taken}
        self._offer_missing()

    def _sleep(self) -> None:
        if self.is_awake:
            self.is_awake = False
            self._budget.tenants.remove(self)
        self._waiting.clear()
        for position in list(self._started):
            self._drop(position)

    def _start_more(self) -> None:
        if not self.is_awake:
            return
        from headrace.io import objects

        while self._in_flight < objects.MOST_IN_FLIGHT and len(self._started) < _MOST_AHEAD:
            if not self._waiting:
                if (work := self._samples.plan_further()) is None:
                    return
                self.offer(work, range(len(work.inputs)))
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
        def may_grow(size: int) -> bool:
            if size > min(self._account.ceiling // 4, fetch.useful):
                return False
            with self._budget.lock:
                return fetch.in_flight and self._resize(fetch, size)

        size = 0
        try:
            head: Part = await read_head(fetch.url, most, may_grow)
            size = len(head.data)
            return head
        finally:
            self._budget.soon(lambda: self._arrived(fetch, size))

    def _arrived(self, fetch: _Fetch, size: int) -> None:
        if fetch.in_flight:
            self._settle(fetch, size)
            self._start_more()

    def _settle(self, fetch: _Fetch, size: int) -> None:
        self._in_flight, fetch.in_flight = self._in_flight - fetch.in_flight, False
        self._resize(fetch, size)

    def _resize(self, fetch: _Fetch, size: int) -> bool:
        account, more = self._account, size - fetch.size
        if more <= 0:
            account.release(-more)
        elif (
            self._budget.waiting
            or account.used + more > account.ceiling
            or not account.try_reserve(account.used + more)
        ):
            return False
        else:
            account.use(more)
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


def _fetch_for(work: Work, slot: int) -> _Fetch | None:
    value, stages = work.inputs[slot], work.stages[slot]
    if stages and stages[0].is_lookup:
        try:
            value = stages[0].fn(value)
        except Exception:
            return None  # it is raised again, at its place in the order
    if not (url := url_in(value)):
        return None
    seconds = value.get("duration") if isinstance(value, dict) and "offset" in value else None
    return _Fetch(url, seconds * _BYTES_A_SECOND if isinstance(seconds, (int, float)) else math.inf)
