"""Who may hold how many bytes, and who waits or gives way when there are not enough.

One lock guards a budget and every scheduler that draws on it. Methods expect it to be held, unless they say
that they take it.
"""

from __future__ import annotations

import _thread
import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, Protocol

from headrace.core import host
from headrace.core.context import Cancelled
from headrace.engine.memory.buffers import Pool
from headrace.engine.memory.signal import Signal

# How long an urgent request waits for others' scratch before it takes their work away.
_PATIENCE_SECONDS = 1.0
# A tenant is idle once others have been served this many times since it was.
_IDLE_AFTER = 4
LAST = 1 << 62


class DoesNotFit(Exception):
    def __init__(self, needed: int) -> None:
        self.needed = needed


class Tenant(Protocol):
    """A scheduler, as the budget sees it."""

    @property
    def last_served(self) -> int: ...

    def is_urgent(self, account: Account) -> bool:
        """Whether the training loop is waiting for what this account is to hold."""

    def give_way(self, account: Account) -> bool:
        """Throw away one piece of prefetched work in favour of `account`, if there is any."""


class Sheddable(Protocol):
    account: Account

    def shed(self, wanted: int) -> int: ...


class Budget:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.lock: Any = threading.RLock()
        self.changed = Signal()
        # Reservations decide who may start. They are at least what is really in use.
        self.reserved = self.used = self.scratch = self.peak = self.served = 0
        self.accounts: set[Account] = set()
        self.tenants: list[Tenant] = []
        self.waiting: list[Account] = []
        self.pools: list[weakref.ref[Pool]] = []
        self.note_stores: list[Sheddable] = []
        self._process = os.getpid()

    def new_pool(self) -> Pool:
        """It takes the lock."""
        pool = Pool(self._free_bytes, self.lock._is_owned)
        with self.lock:
            self.pools = [weakref.ref(each) for each in (pool, *self.live_pools())]
        return pool

    def _free_bytes(self) -> int:
        return self.limit - self.used - sum(pool.idle_bytes for pool in self.live_pools())

    def soon(self, action: Callable[[], object]) -> None:
        """Take the lock and act. The garbage collector and signal handlers may call it under the lock."""
        if self._process != os.getpid():
            return
        if self.lock._is_owned():
            _thread.start_new_thread(self.soon, (action,))
        else:
            with self.lock:
                action()

    def trim(self) -> None:
        """Free idle buffers until they fit beside what is in use."""
        room = self.limit - self.used
        for pool in self.live_pools():
            room -= pool.trim(max(room, 0))
        self.peak = max(self.peak, self.limit - room)

    def recount(self) -> None:
        """After an interrupt, which may have come between two updates."""
        accounts = list(self.accounts)
        for name in ("reserved", "used", "scratch"):
            setattr(self, name, sum(getattr(account, name) for account in accounts))
        for pool in self.live_pools():
            pool.used = sum(account.used for account in accounts if account.pool is pool)
        self.waiting = [account for account in self.waiting if not account.closed]
        self.changed.notify()

    def evict_for(self, account: Account, idle_only: bool) -> bool:
        horizon = (account.tenant.last_served if account.tenant else self.served) - _IDLE_AFTER
        for tenant in sorted(self.tenants, key=lambda tenant: tenant.last_served):
            if (not idle_only or tenant.last_served < horizon) and tenant.give_way(account):
                return True
        return False

    def live_pools(self) -> list[Pool]:
        return [pool for reference in self.pools if (pool := reference())]


class Account:
    """The bytes of one job, shuffle window or the like. A tenant's accounts are served by `order`."""

    def __init__(self, budget: Budget, pool: Pool, tenant: Tenant | None, order: int, ceiling: int) -> None:
        self.budget = budget
        self.pool = pool
        self.tenant = tenant
        self.order = order
        self.ceiling = ceiling
        self.promised = self.reserved = self.used = self.scratch = self.peak = 0
        # The part of `used` that is only room to grow in its blocks.
        self.unneeded = 0
        self.closed = False
        budget.accounts.add(self)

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

    def try_use(self, size: int) -> bool:
        """Count that many more, if that needs no waiting."""
        if self.closed or self.used + size > self.ceiling or not self.try_reserve(self.used + size):
            return False
        self.use(size)
        return True

    def spare_beside(self, size: int) -> int:
        """What it could use at once beyond `size` more bytes, and still leave most of its ceiling's room."""
        budget, total = self.budget, self.used + size
        unreserved = 0 if budget.waiting else budget.limit - budget.reserved
        return max(min((self.ceiling - total) // 4, self.reserved + unreserved - total), 0)

    def with_room(self, size: int, action: Callable[[], object], is_needed: Callable[[], bool]) -> float:
        """It takes the lock, and acts once `size` more bytes may be used. Returns how long it waited."""
        budget, began = self.budget, 0.0
        try:
            while True:
                with budget.lock:
                    if not is_needed():
                        break
                    if self._has_room(size, began):
                        action()
                        break
                    if not began:
                        began = time.perf_counter()
                        budget.waiting.append(self)
                    ticket = budget.changed.ticket()
                budget.changed.wait(ticket, _PATIENCE_SECONDS / 4)
        finally:
            if began:
                with budget.lock:
                    if self in budget.waiting:
                        budget.waiting.remove(self)
                    budget.changed.notify()
        return began and time.perf_counter() - began

    def _has_room(self, size: int, waiting_since: float) -> bool:
        budget, total = self.budget, self.used + size
        while not self.closed:
            if total - self.scratch > self.ceiling:
                self.pool.leaves_room = False
                if (needed := total - self.scratch - self.unneeded) > self.ceiling:
                    raise DoesNotFit(needed)
            if total <= self.reserved or self.try_reserve(total):
                return True
            shortfall = budget.reserved - self.reserved + total - budget.limit
            is_patient = not waiting_since or time.perf_counter() - waiting_since < _PATIENCE_SECONDS
            if self.scratch or not (self.tenant and self.tenant.is_urgent(self)):
                return False
            if budget.scratch >= shortfall and is_patient:
                return False
            # Holding on to it keeps the evicted job from starting again too early.
            self.promised = max(self.promised, total)
            if not (budget.evict_for(self, False) or any(s.shed(shortfall) for s in budget.note_stores)):
                # What is left cannot be made again, such as a stream's samples. Overshoot, never hang.
                self._reserve(total)
                return True
        raise Cancelled

    def use(self, size: int, scratch: bool = False) -> None:
        """Count bytes for which there is room."""
        self._count(size, scratch)
        self.peak = max(self.peak, self.used)
        self.budget.trim()
        self.pool.note_peak()

    def use_at_once(self, size: int) -> None:
        """For bytes that `spare_beside` has found room for."""
        self._reserve(max(self.reserved, self.used + size))
        self.use(size)

    def release(self, size: int, scratch: bool = False) -> None:
        if not self.closed:
            self._count(-size, scratch)
            self._reserve(max(self.used, min(self.promised, self.reserved)))

    def move(self, size: int, other: Account) -> None:
        self.release(size)
        other._reserve(max(other.reserved, other.used + size))
        other._count(size, False)
        other.peak = max(other.peak, other.used)

    def settle(self) -> None:
        """Give back all that is reserved but not in use."""
        self.promised = 0
        self._reserve(self.used)

    def close(self) -> None:
        self.closed = True
        self._count(-self.scratch, True)
        self._count(-self.used, False)
        self.settle()
        self.budget.accounts.discard(self)

    def _count(self, size: int, scratch: bool) -> None:
        self.used += size
        self.pool.used += size
        self.budget.used += size
        if scratch:
            self.scratch += size
            self.budget.scratch += size
        if size < 0:
            self.budget.changed.notify()

    def _reserve(self, total: int) -> None:
        if total < self.reserved:
            self.budget.changed.notify()
        self.budget.reserved += total - self.reserved
        self.reserved = total


_shared: dict[int, Budget] = {}


def shared_budget() -> Budget:
    """The one budget of the loaders that were given no `memory=`. A forked child gets its own."""
    limit = host.default_budget()
    budget = _shared.setdefault(os.getpid(), Budget(limit))
    budget.limit = limit
    return budget
