"""Waiting that an exception may interrupt anywhere, as Ctrl-C does. `threading.Condition` cannot."""

from __future__ import annotations

from _thread import LockType, allocate_lock
from contextlib import suppress


class Signal:
    """Take a ticket and notify while holding a lock. Wait after letting go of it."""

    def __init__(self) -> None:
        self.tickets: list[LockType] = []

    def ticket(self) -> LockType:
        ticket = allocate_lock()
        ticket.acquire()
        self.tickets.append(ticket)
        return ticket

    def wait(self, ticket: LockType, seconds: float = -1) -> None:
        if not ticket.acquire(timeout=seconds):
            with suppress(ValueError):
                self.tickets.remove(ticket)

    def notify(self, count: int | None = None) -> None:
        """The latest to wait, whose thread is the warmest; by default all."""
        if self.tickets:
            for ticket in self.tickets[::-1][:count]:
                if ticket.locked():
                    ticket.release()
                with suppress(ValueError):
                    self.tickets.remove(ticket)
