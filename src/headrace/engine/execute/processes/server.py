"""A fork server: a fresh interpreter that imports what the workers need once, so that they share its pages.

Forking the training process itself is unsafe beside its threads and CUDA.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import multiprocessing
import os
import select
import signal
import struct
import sys
import threading
from multiprocessing.connection import Connection

from headrace.engine.execute.processes import child, containment
from headrace.engine.execute.processes.files import receive_file, send_file
from headrace.engine.execute.processes.interpreter import Interpreter

# On macOS, the system's own libraries do not outlast a fork.
CAN_FORK = containment.LINUX
_NUMBER = struct.Struct("q")


class ForkServer:
    def __init__(self, modules: list[str]) -> None:
        self._connection, theirs = multiprocessing.Pipe()
        with theirs:
            self._process = Interpreter(serve, theirs)
        with contextlib.suppress(OSError):
            self._connection.send((modules, sys.argv))

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def fork(self, connection: Connection) -> Forked:
        """It returns at once, even while the server is still importing."""
        reader, writer = os.pipe()
        with contextlib.suppress(OSError):  # then the worker seems to have died
            for descriptor in (connection.fileno(), writer):
                send_file(self._connection, descriptor, self._process.pid)
        os.close(writer)
        return Forked(reader, self._process)

    def stop(self) -> None:
        self._connection.close()
        self._process.kill()
        self._process.wait()


class Forked:
    """One of the server's children, with multiprocessing's methods. A pipe brings its id and its end."""

    def __init__(self, news: int, server: Interpreter) -> None:
        self._news, self._server = open(news, "rb", buffering=0), server  # noqa: SIM115
        self._lock, self._heard = threading.Lock(), list[int]()

    @property
    def pid(self) -> int:
        self.join(0)
        return self._heard[0] if self._heard else self._server.pid

    @property
    def exitcode(self) -> int | None:
        return self._heard[1] if len(self._heard) > 1 else None

    def join(self, seconds: float) -> None:
        with self._lock:
            while len(self._heard) < 2 and not self._news.closed:
                (poller := select.poll()).register(self._news, select.POLLIN)
                if not poller.poll(1000 * seconds):
                    return
                if data := self._news.read(_NUMBER.size):
                    self._heard += _NUMBER.unpack(data)
                else:  # the server is gone, and its children with it
                    self._heard += (
                        [-signal.SIGKILL] if self._heard else [self._server.pid, self._server.wait()]
                    )

    def kill(self) -> None:
        """Before it exists, that is the server, which must be stuck."""
        if (pid := self.pid) == self._server.pid:
            self._server.kill()
        elif self.exitcode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def close(self) -> None:
        with self._lock:
            self._news.close()


def serve(connection: Connection, parent: int, from_main_thread: bool) -> None:
    server = os.getpid()
    containment.follow_parent(parent, from_main_thread, watches=False)
    children: dict[int, int] = {}

    def reap(*_: object) -> None:
        for pid in list(children):
            if (found := os.waitpid(pid, os.WNOHANG))[0]:
                with contextlib.suppress(OSError), open(children.pop(pid), "wb") as news:
                    news.write(_NUMBER.pack(os.waitstatus_to_exitcode(found[1])))

    with contextlib.suppress(EOFError, ConnectionError):
        modules, sys.argv[:] = connection.recv()
        for name in modules:
            with contextlib.suppress(BaseException):  # the worker meets it again, and reports it
                importlib.import_module(name)
        gc.freeze()
        files = containment.files_open_for_reading()
        wake, waker = os.pipe()
        os.set_blocking(waker, False)
        signal.set_wakeup_fd(waker)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        while os.getppid() == parent:
            ready = select.select([connection.fileno(), wake], [], [], 0.5)[0]
            if wake in ready:
                os.read(wake, 4096)
            reap()
            if connection.fileno() in ready:
                theirs, news = Connection(receive_file(connection)), receive_file(connection)
                if not (pid := os.fork()):
                    signal.set_wakeup_fd(-1)
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    connection.close()
                    for other in (news, wake, waker, *children.values()):
                        os.close(other)
                    os.set_inheritable(theirs.fileno(), False)
                    return child.run(theirs, server, True, None, files)
                children[pid] = news
                theirs.close()
                with contextlib.suppress(OSError):
                    os.write(news, _NUMBER.pack(pid))
    return None
