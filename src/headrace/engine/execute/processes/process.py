"""One worker process, as its parent sees it: starting it, hearing from it, and ending it."""

from __future__ import annotations

import contextlib
import mmap
import multiprocessing
import multiprocessing.util
import os
import select
import signal
import socket
import sys
import threading
import time
from typing import Any

from headrace.engine.execute.code import Code
from headrace.engine.execute.context import SLOT, STACK_WANTED
from headrace.engine.execute.processes import child, containment, files
from headrace.engine.execute.processes.interpreter import Interpreter
from headrace.engine.execute.processes.messages import CODE, Hello
from headrace.engine.execute.processes.server import ForkServer
from headrace.engine.execute.shipment import Shipment
from headrace.engine.memory.shared import SharedMemory
from headrace.engine.memory.shared_file import nameless_file
from headrace.engine.schedule.task import IDLE

_POLL_SECONDS = 0.05

_alive: set[WorkerProcess] = set()
# No other worker may be forked while a pipe's far end is open here: it would hide this one's death.
_starting = threading.Lock()


class WorkerProcess:
    def __init__(self, starter: Any, code: Code, shared: SharedMemory) -> None:
        """`starter` is a fork server, None for a fresh interpreter, or one of multiprocessing's contexts."""
        self._shared, self._is_greeted = shared, False
        self._code: bytes | None = None
        # Those that it has been sent by value with this epoch's records.
        self.classes: dict[int, type] = {}
        # How many times it has yet to say whether it could load code.
        self.answers_due = 0
        progress, self._offset = shared.allocate(mmap.PAGESIZE)
        self.progress = progress.data.cast("q")
        self.progress[SLOT], self.progress[STACK_WANTED] = IDLE, 0
        self._stacks = nameless_file()
        with _starting:
            self.connection, theirs = multiprocessing.Pipe()
            with theirs:
                if isinstance(starter, ForkServer):
                    self._process: Any = starter.fork(theirs)
                elif starter is None:
                    self._process = Interpreter(child.run, theirs)
                else:
                    self.answers_due = 1  # the context passes the code on
                    method, is_main = (
                        starter.get_start_method(),
                        threading.current_thread() is threading.main_thread(),
                    )
                    inherited = containment.files_open_for_reading() if method == "fork" else None
                    arguments = (
                        theirs,
                        None if method == "forkserver" else os.getpid(),
                        is_main,
                        code,
                        inherited,
                    )
                    self._process = starter.Process(target=child.run, args=arguments, daemon=True)
                    self._process.start()
        self._poller = select.poll() if sys.platform == "linux" else None
        if self._poller:
            self._poller.register(self.connection, select.POLLIN)
        _remember(self)

    def prepare(self, number: int, headroom: int, shipment: Shipment | None) -> None:
        """Send it what it lacks."""
        if not self._is_greeted:
            self._is_greeted = True
            address = self._shared.address
            name = address if isinstance(address, str) else None
            self.connection.send(Hello(number, name, self._offset, headroom))
            for descriptor in (self._stacks,) if isinstance(address, str) else (address, self._stacks):
                files.send_file(self.connection, descriptor, self._process.pid)
        if shipment and shipment.data is not self._code:
            is_new, self._code, self.classes = shipment.data != self._code, shipment.data, {}
            if is_new:
                self.answers_due += 1
                self.connection.send_bytes(CODE + shipment.data)

    def has_ended(self) -> bool:
        return self._wait(0) is not None

    def has_spoken(self) -> bool:
        """Wait a moment for a message. Raises EOFError if the process has ended."""
        if self._poller.poll(_POLL_SECONDS * 1000) if self._poller else self.connection.poll(_POLL_SECONDS):
            return True
        # A process that the worker forked may hold the pipe open.
        if self.has_ended() and not self.connection.poll():
            raise EOFError
        return False

    def stack_now(self) -> str:
        """For a process that is about to be stopped: the signal ends one that is still starting."""
        containment.ask_for_stack(self._process.pid, self.progress)
        deadline = time.monotonic() + 1
        while not os.fstat(self._stacks).st_size and time.monotonic() < deadline:
            time.sleep(0.01)
        time.sleep(0.02)  # it is written piece by piece
        threads = [part for part in self.last_words().split("\n\n") if "containment.py" not in part]
        return "\n".join(threads).strip() or "  (unknown)"

    def last_words(self) -> str:
        """What faulthandler wrote, without its list of every loaded extension."""
        os.lseek(self._stacks, 0, os.SEEK_SET)
        data = os.read(self._stacks, 1 << 16)
        return data.decode(errors="replace").partition("\nExtension modules:")[0].strip()

    def fate(self) -> str:
        code, who = self._wait(1), f"(pid {self._process.pid})"
        if code is None or code >= 0:
            shown = f"0x{code:X}" if code and code > 255 else code  # as Windows' own are looked up
            return f"{who} closed its pipe" if code is None else f"{who} exited with status {shown}"
        name = signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"
        hint = ", which is what the system sends when memory runs out" if name == "SIGKILL" else ""
        return f"{who} was killed by {name}{hint}"

    def interrupt(self) -> None:
        """End it from another thread, and wake the one that is reading from it."""
        with contextlib.suppress(OSError, ValueError):
            self._process.kill()
            if sys.platform != "win32":
                with files.socket_of(self.connection) as pipe:
                    pipe.shutdown(socket.SHUT_RDWR)

    def ask_to_end(self) -> None:
        """An idle worker is asked first, so that it can flush its files."""
        with contextlib.suppress(OSError):
            if self._is_greeted and not self.answers_due:
                self.connection.send_bytes(b"")

    def stop(self, gently: bool) -> None:
        try:
            _alive.remove(self)
        except KeyError:
            return
        if gently and self._is_greeted and not self.answers_due:
            self.ask_to_end()
            self._wait(1)
        if not self.has_ended():
            self._process.kill()
        ended = self._wait(5) is not None
        self.connection.close()
        os.close(self._stacks)
        if ended:
            # `Process.close` would break a `start` in another thread, which polls the children it listed.
            getattr(self._process, "_popen", self._process).close()

    def _wait(self, seconds: float) -> int | None:
        """The exit code, if it ends within that time."""
        self._process.join(seconds)
        code: int | None = self._process.exitcode
        return code


def _remember(process: WorkerProcess) -> None:
    global _guarded
    _alive.add(process)
    if _guarded != os.getpid():
        _guarded = os.getpid()
        # This runs before multiprocessing, at exit, sends its children SIGTERM and waits for them.
        multiprocessing.util.Finalize(None, _kill_all, exitpriority=10)


def _kill_all() -> None:
    for process in list(_alive):
        process.interrupt()


def _forget_all() -> None:
    global _starting
    _starting = threading.Lock()
    _alive.clear()


_guarded = 0
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_all)
