"""The worker processes of one section. They may outlast an epoch."""

from __future__ import annotations

import os
import threading

from headrace.core.errors import BudgetError, add_note, log, printable
from headrace.core.sizes import MiB, format_size, parse_size
from headrace.engine.execute.code import Code
from headrace.engine.execute.processes.containment import LINUX
from headrace.engine.execute.processes.process import WorkerProcess
from headrace.engine.execute.processes.server import CAN_FORK, ForkServer
from headrace.engine.execute.processes.transport import ProcessTransport
from headrace.engine.execute.shipment import Shipment, ship
from headrace.engine.execute.transport import OneAtATime, Transport, Workers
from headrace.engine.memory.notes import NoteStore
from headrace.engine.memory.shared import new_shared_memory
from headrace.engine.settings import Settings

# RLIMIT_DATA counts address space, of which libraries and threads reserve much that they never touch.
_ADDRESS_SLACK = 768 * MiB
_CAP_VARIABLE = "HEADRACE_WORKER_GROWTH"


class ProcessPool(Workers):
    task_seconds = 0.1
    code: Code

    def __init__(self, settings: Settings, notes: NoteStore) -> None:
        self.settings, self.notes, self.is_lasting = settings, notes, settings.keeps_workers
        self.processes: list[WorkerProcess | None] = [None] * settings.workers
        # Each belongs to the transport that is using that process.
        self.locks = [threading.Lock() for _ in self.processes]
        self.shipment: Shipment | None = None
        # Set once something could not be pickled under executor="auto".
        self.fallback: OneAtATime | None = None
        # Until one sample has shown how much scratch it needs, no other starts.
        self.is_probing = False
        self._server: ForkServer | None = None
        self._starting = threading.RLock()
        setting, limit = os.environ.get(_CAP_VARIABLE), notes.account.budget.limit
        self.headroom = parse_size(setting, _CAP_VARIABLE) if setting else limit + _ADDRESS_SLACK
        self._shared = notes.account.pool.shared or new_shared_memory()

    def start(self, code: Code) -> None:
        self.code = code
        if self.fallback:
            self.fallback = OneAtATime(code)
            return
        try:
            # Workers that were set up go on with their own copy, and their own generators.
            if not (self.settings.start_method or (code.set_up and self.shipment)):
                self.shipment = ship(code, True, self.shipment, is_strict=self.settings.executor == "auto")
        except Exception as error:
            if not self.fall_back(error):
                raise
            return
        self.notes.account.pool.shared = self._shared
        for number in self._unused():  # from this thread, whose state a fork then inherits
            if (process := self.processes[number]) and process.has_ended():
                self.vacate(number, gently=False)
            self.process(number)

    def transport(self, number: int) -> Transport:
        return ProcessTransport(self, number)

    def process(self, number: int) -> WorkerProcess:
        with self._starting:
            if (process := self.processes[number]) is None:
                if self.shipment and CAN_FORK and (self._server is None or self._server.has_ended()):
                    self._server = ForkServer(self.shipment.modules)
                starter = self._server or self.settings.start_method
                process = self.processes[number] = WorkerProcess(starter, self.code, self._shared)
            return process

    def vacate(self, number: int, gently: bool) -> None:
        with self._starting:
            process, self.processes[number] = self.processes[number], None
        if process:
            process.stop(gently)

    def fall_back(self, error: BaseException) -> bool:
        """Whether the user's code runs in this process from now on, since that could not be pickled."""
        if self.settings.executor == "auto" and not self.fallback:
            self.fallback = OneAtATime(self.code)
            log.warning(
                "headrace: your functions run in this process, one call at a time, since something of theirs "
                "cannot be pickled (%s). Global random generators are then not seeded: draw from hr.rng(). "
                'If they are safe in threads, pass executor="threads".',
                printable(error),
            )
        return self.fallback is not None

    def explain_cap(self, error: BaseException) -> bool:
        """Add a note if this is how some library says that an allocation failed."""
        refused = isinstance(error, MemoryError) or "allocate memory" in str(error)
        if not (refused and LINUX) or isinstance(error, BudgetError):
            return False
        add_note(
            error,
            f"headrace: a worker process may grow by {format_size(self.headroom)} at a time, private file "
            f"mappings included. To allow more, raise memory= or set {_CAP_VARIABLE}.",
        )
        return True

    def close(self) -> None:
        """Stop the idle processes. A transport that is still at work calls this again as it ends."""
        self.is_lasting = False
        for number in self._unused():  # all at once, since each may take a while
            if process := self.processes[number]:
                process.ask_to_end()
        for number in self._unused():
            self.vacate(number, gently=True)
        if self._server and not any(self.processes):
            self._server.stop()

    def _unused(self) -> list[int]:
        return [number for number, lock in enumerate(self.locks) if not lock.locked()]
