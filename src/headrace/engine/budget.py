"""Who may hold how many bytes, and who waits or gives way when there are not enough.

One lock guards a budget and every queue that draws on it. Methods here expect it to be held.
"""

from __future__ import annotations

import _thread
import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from headrace.core import host

if TYPE_CHECKING:
    from headrace.engine.buffers import Pool

# How long an urgent request waits for others' scratch before it takes their work away.
_PATIENCE_SECONDS = 1.0
# A tenant is idle once others have been served this many times since it was.
_IDLE_AFTER = 4


class Cancelled(BaseException):
    """Unwinds a thread whose work is no longer wanted. A user's `except Exception` lets it pass."""


class DoesNotFit(Exception):
    def __init__(self, needed: int) -> None:
        self.needed = needed


class Signal(threading.Condition):
    """A condition that costs almost nothing to notify while nobody waits."""

    _sleeping = 0

    def wait(self, timeout: float | None = None) -> bool:
        self._sleeping += 1
        try:
            return super().wait(timeout)
        finally:
            self._sleeping -= 1

    def notify_all(self) -> None:
        if self._sleeping:
            super().notify_all()


class Tenant(Protocol):
    """A queue of jobs, as the budget sees it."""

    @property
    def last_served(self) -> int: ...

    def is_urgent(self, account: Account) -> bool:
        """Whether the training loop is waiting for this account's job."""

    def give_way(self, account: Account) -> bool:
        """Throw away one prefetched job in favour of `account`, if there is one to throw away."""


class Budget:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.lock = threading.Lock()
        self.changed = Signal(self.lock)
        # Reservations decide who may start. They are at least what is really in use.
        self.reserved = 0
        self.used = self.scratch = self.peak = self.in_memos = 0
        self.served = 0
        self._pools: list[weakref.ref[Pool]] = []
        self.tenants: list[Tenant] = []
        self.waiting: list[Account] = []

    def add(self, pool: Pool) -> None:
        self._pools = [weakref.ref(pool), *(other for other in self._pools if other() is not None)]

    def trim(self) -> None:
        """Free idle buffers until they fit beside what is in use."""
        room = self.limit - self.used
        for reference in self._pools:
            if (pool := reference()) is not None:
                while pool.idle_bytes > max(room, 0):
                    pool.free_oldest()
                room -= pool.idle_bytes
        self.peak = max(self.peak, self.limit - room)

    def shed_memos(self, wanted: int) -> bool:
        freed = 0
        for reference in self._pools:
            if (pool := reference()) is not None and (own := pool.memo.shed(wanted - freed)):
                freed, pool.memo.is_full = freed + own, True
        return freed > 0

    def soon(self, action: Callable[[], object]) -> None:
        """Take the lock and act. This is the one method to call without it.

        The garbage collector and signal handlers run in whichever thread, even one that holds the lock.
        """

        def when_free() -> None:
            with self.lock:
                action()

        if self.lock.acquire(timeout=0.2):
            try:
                action()
            finally:
                self.lock.release()
        else:
            _thread.start_new_thread(when_free, ())

    def evict_for(self, account: Account, idle_only: bool) -> bool:
        horizon = account.tenant.last_served - _IDLE_AFTER
        for tenant in sorted(self.tenants, key=lambda tenant: tenant.last_served):
            if (not idle_only or tenant.last_served < horizon) and tenant.give_way(account):
                return True
        return False


class Account:
    """The bytes of one job or shuffle window. A tenant's accounts are served by `order`."""

    def __init__(self, pool: Pool, tenant: Tenant, order: int, ceiling: int) -> None:
        self.pool = pool
        self.budget = pool.budget
        self.tenant = tenant
        self.order = order
        self.ceiling = ceiling
        self.promised = self.reserved = self.used = self.scratch = self.peak = 0
        self.closed = False

    def try_promise(self, total: int) -> bool:
        """Keep `total` bytes reserved until `settle`, if that needs no waiting."""
        if not self.try_reserve(total):
            return False
        self.promised = total
        return True

    def try_reserve(self, total: int) -> bool:
        budget, missing = self.budget, total - self.reserved
        if budget.waiting and any(
            other.tenant is self.tenant and other.order < self.order for other in budget.waiting
        ):
            return False
        while missing > 0 and budget.reserved + missing > budget.limit:
            if not budget.evict_for(self, idle_only=True):
                return False
        self._reserve(max(total, self.reserved))
        return True

    def make_room(self, size: int, no_longer_needed: Callable[[], bool] = lambda: False) -> None:
        """Wait until `size` more bytes may be used. The lock is released meanwhile."""
        budget, began = self.budget, time.monotonic()
        while not no_longer_needed():
            if self.closed:
                raise Cancelled
            if self.used - self.scratch + size > self.ceiling:
                raise DoesNotFit(self.used - self.scratch + size)
            total = self.used + size
            if total <= self.reserved or self.try_reserve(total):
                return
            if not self.scratch and self.tenant.is_urgent(self):
                shortfall = budget.reserved - self.reserved + total - budget.limit
                if budget.scratch < shortfall or time.monotonic() - began > _PATIENCE_SECONDS:
                    # Holding on to it keeps the evicted job from starting again too early.
                    self.promised = max(self.promised, total)
                    if budget.evict_for(self, idle_only=False) or budget.shed_memos(shortfall):
                        continue
                    # What is left cannot be made again, such as a stream's samples. Overshoot, never hang.
                    self._reserve(total)
                    return
            budget.waiting.append(self)
            try:
                budget.changed.wait(_PATIENCE_SECONDS / 4)
            finally:
                budget.waiting.remove(self)
                if not budget.waiting or self.order < min(other.order for other in budget.waiting):
                    budget.changed.notify_all()

    def use(self, size: int, scratch: bool = False) -> None:
        """Count bytes for which there is room."""
        self._count(size, scratch)
        self.peak = max(self.peak, self.used)
        self.budget.trim()
        self.pool.note_peak()

    def release(self, size: int, scratch: bool = False) -> None:
        if not self.closed:
            self._count(-size, scratch)
            self._reserve(max(self.used, min(self.promised, self.reserved)))

    def move(self, size: int, other: Account) -> None:
        self.release(size)
        other._reserve(other.used + size)
        other._count(size, False)

    def settle(self) -> None:
        """Give back all that is reserved but not in use."""
        self.promised = 0
        self._reserve(self.used)

    def close(self) -> None:
        self._count(-self.scratch, True)
        self._count(-self.used, False)
        self.settle()
        self.closed = True

    def _count(self, size: int, scratch: bool) -> None:
        self.used += size
        self.pool.used += size
        self.budget.used += size
        if scratch:
            self.scratch += size
            self.budget.scratch += size
        if size < 0:
            self.budget.changed.notify_all()

    def _reserve(self, total: int) -> None:
        if total < self.reserved:
            self.budget.changed.notify_all()
        self.budget.reserved += total - self.reserved
        self.reserved = total


_shared: dict[int, Budget] = {}


def shared_budget() -> Budget:
    """The one budget of the loaders that were given no `memory=`. A forked child gets its own."""
    limit = host.default_budget()
    budget = _shared.setdefault(os.getpid(), Budget(limit))
    budget.limit = limit
    return budget
