"""Starts a fresh interpreter with a pipe to it. Unlike multiprocessing's, it runs no script again."""

from __future__ import annotations

import contextlib
import importlib
import multiprocessing.connection
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

_BOOTSTRAP = f"import sys; sys.path[:] = sys.argv[6:]; from {__name__} import main; main(*sys.argv[1:6])"
# Every worker has a core of its own already.
_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1"
)
# So that `hash` of a text is the same in every loader and run.
_ONE_HASH = {"PYTHONHASHSEED": "1"}


class Interpreter(subprocess.Popen[bytes]):
    """It has multiprocessing's methods too."""

    def __init__(self, target: Callable[[Connection, int, bool], object], connection: Connection) -> None:
        """`target` gets the pipe, this process's id, and whether this is its main thread."""
        handle, is_main = connection.fileno(), threading.current_thread() is threading.main_thread()
        arguments = target.__module__, target.__name__, handle, os.getpid(), is_main, *sys.path
        options: dict[str, Any] = {"pass_fds": [handle], "start_new_session": True}
        if sys.platform == "win32":
            os.set_handle_inheritable(handle, True)
            options = {
                "startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": [handle]}),
                "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP,
            }
        super().__init__(
            [sys.executable, "-c", _BOOTSTRAP, *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            env=_ONE_THREAD | _ONE_HASH | dict(os.environ),
            **options,
        )

    @property
    def exitcode(self) -> int | None:
        return self.poll()

    def join(self, seconds: float) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(seconds)

    def close(self) -> None:
        pass


def main(module: str, name: str, handle: str, parent: str, from_main_thread: str) -> None:
    if sys.platform == "win32":
        os.set_handle_inheritable(int(handle), False)
        connection = multiprocessing.connection.PipeConnection(int(handle))
    else:
        os.set_inheritable(int(handle), False)
        connection = Connection(int(handle))
    getattr(importlib.import_module(module), name)(connection, int(parent), from_main_thread == "True")
