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
import subprocess
import sys
import threading
import time
from multiprocessing.reduction import send_handle
from typing import Any

import numpy as np

from headrace.engine.arena import Arena, nameless_file
from headrace.engine.placement import SLOT
from headrace.engine.processes import child, containment
from headrace.engine.processes.messages import BETWEEN_SAMPLES, Brief, Hello

_BOOTSTRAP = (
    "import sys; sys.path[:] = sys.argv[4:]; "
    "from headrace.engine.processes.child import run_fresh; run_fresh(*sys.argv[1:4])"
)
# Every worker has a core of its own already.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_POLL_SECONDS = 0.05

_alive: set[WorkerProcess] = set()
# No other worker may be forked while a pipe's far end is open here: it would hide this one's death.
_starting = threading.Lock()


class WorkerProcess:
    def __init__(self, context: Any, brief: Brief, arena: Arena | None) -> None:
        """`context` is multiprocessing's, or None for a fresh interpreter that imports no script."""
        self.is_greeted = self.is_ready = False
        self._parent = os.getpid()
        self._arena = arena
        self._context = context
        self._board_offset: int | None
        board, self._board_offset = arena.allocate(mmap.PAGESIZE) if arena else (np.zeros(32, np.uint8), None)
        self.board = board.data.cast("q")
        self.board[SLOT] = BETWEEN_SAMPLES
        from_main_thread = threading.current_thread() is threading.main_thread()
        with _starting:
            self.connection, theirs = multiprocessing.Pipe()
            with theirs:
                if context is None:
                    arguments = map(str, (theirs.fileno(), self._parent, from_main_thread, *sys.path))
                    self._process: Any = subprocess.Popen(
                        [sys.executable, "-c", _BOOTSTRAP, *arguments],
                        stdin=subprocess.DEVNULL,
                        pass_fds=[theirs.fileno()],
                        env=_ONE_THREAD | dict(os.environ),
                        start_new_session=True,
                    )
                else:
                    method = context.get_start_method()
                    files = containment.files_open_for_reading() if method == "fork" else None
                    parent = None if method == "forkserver" else self._parent
                    self._process = context.Process(
                        target=child.run, args=(theirs, brief, parent, from_main_thread, files), daemon=True
                    )
                    self._process.start()
        self.pid: int = self._process.pid
        self._stacks = nameless_file() if arena else None
        self._poller = select.poll() if sys.platform == "linux" else None
        if self._poller:
            self._poller.register(self.connection, select.POLLIN)
        _remember(self)

    def greet(self, number: int, headroom: int, brief: bytes | None) -> None:
        self.connection.send(Hello(number, self._board_offset, headroom, list(sys.argv)))
        if self._arena and self._stacks is not None:
            send_handle(self.connection, self._arena.descriptor, self.pid)
            send_handle(self.connection, self._stacks, self.pid)
        if brief:
            self.connection.send_bytes(brief)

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
        if self._stacks is not None:
            with contextlib.suppress(OSError):
                os.kill(self.pid, containment.stack_signal())
            deadline = time.monotonic() + 1
            while not os.fstat(self._stacks).st_size and time.monotonic() < deadline:
                time.sleep(0.01)
            time.sleep(0.02)  # it is written piece by piece
        threads = [part for part in self.last_words().split("\n\n") if "containment.py" not in part]
        return "\n".join(threads).strip() or "  (unknown)"

    def last_words(self) -> str:
        """What faulthandler wrote, without its list of every loaded extension."""
        data = b"" if self._stacks is None else os.pread(self._stacks, 1 << 16, 0)
        return data.decode(errors="replace").partition("\nExtension modules:")[0].strip()

    def fate(self) -> str:
        code = self._wait(1)
        if code is None or code >= 0:
            return "closed its pipe" if code is None else f"exited with status {code}"
        name = signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"
        hint = ", which is what the system sends when memory runs out" if name == "SIGKILL" else ""
        return f"was killed by {name}{hint}"

    def interrupt(self) -> None:
        """End it from another thread, and wake the one that is reading from it."""
        with contextlib.suppress(OSError, ValueError):
            self._process.kill()
            if sys.platform != "win32":
                with socket.socket(fileno=os.dup(self.connection.fileno())) as pipe:
                    pipe.shutdown(socket.SHUT_RDWR)

    def stop(self, gently: bool) -> None:
        """An idle worker is asked first, so that it can flush its files."""
        try:
            _alive.remove(self)
        except KeyError:
            return
        if gently and self.is_ready:
            with contextlib.suppress(OSError):
                self.connection.send_bytes(b"")
                self._wait(1)
        if not self.has_ended():
            self._process.kill()
        ended = self._wait(5) is not None
        self.connection.close()
        if self._stacks is not None:
            os.close(self._stacks)
        if self._context and ended:
            self._process.close()

    def _wait(self, seconds: float) -> int | None:
        """The exit code, if it ends within that time."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            (self._process.join if self._context else self._process.wait)(seconds)
        code: int | None = self._process.exitcode if self._context else self._process.returncode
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
