"""Page-locked memory, which must stay mapped until it is unlocked, and out of forked children."""

from __future__ import annotations

import _thread
import atexit
import contextlib
import ctypes
import mmap
import os
import sys
import threading
from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from headrace.core.errors import log
from headrace.core.libc import libc

_EXIT_SECONDS = 10.0

# Freed while it is pinned, memory would leave its address registered for whatever is mapped there next.
_pins: set[Pin] = set()
_undoing = threading.RLock()


class PinError(Exception):
    """The driver refused."""


class Pinner(Protocol):
    """Both may be called from any thread, and raise `PinError`."""

    def pin(self, address: int, size: int) -> None: ...

    def unpin(self, address: int) -> None: ...


class Pin:
    def __init__(self, memory: NDArray[np.uint8], pinner: Pinner, is_locked: Callable[[], bool]) -> None:
        """`is_locked` says whether the calling thread holds the budget's lock."""
        self._memory, self._pinner, self._is_locked = memory, pinner, is_locked
        self._address: int = memory.__array_interface__["data"][0]
        # Whether it is still for this process to undo.
        self.is_ours = True
        _pins.add(self)
        # A fork would copy pinned pages at once, or leave the device with the child's.
        self._advise("MADV_DONTFORK")
        try:
            pinner.pin(self._address, memory.nbytes)
        except PinError:
            self._forget()
            raise

    def undo(self) -> None:
        """Unpinning may wait for the device, so another thread does it if this one holds the lock."""
        if not self.is_ours:
            return
        if self._is_locked():
            with contextlib.suppress(RuntimeError):  # the interpreter is shutting down
                _thread.start_new_thread(self.undo_now, ())
        else:
            self.undo_now()

    def undo_now(self) -> None:
        with _undoing:
            if not self.is_ours:
                return
            self.is_ours = False
            try:
                self._pinner.unpin(self._address)
            except PinError as error:
                log.warning("headrace: %s, so %d bytes stay pinned", error, self._memory.nbytes)
            else:
                self._forget()

    def _forget(self) -> None:
        self._advise("MADV_DOFORK")
        _pins.discard(self)

    def _advise(self, name: str) -> None:
        if sys.platform == "linux":
            libc().madvise(self._address, self._memory.nbytes, getattr(mmap, name))


@atexit.register
def _leave_to_the_system() -> None:
    """A thread that is inside the driver while the interpreter shuts down can abort the process."""
    for pin in list(_pins):
        pin.is_ours = False
    if _undoing.acquire(timeout=_EXIT_SECONDS):
        _undoing.release()


def _after_fork() -> None:
    """The child lacks these ranges and may map others there, so it must never unmap them."""
    global _undoing
    _undoing = threading.RLock()
    while _pins:
        pin = _pins.pop()
        pin.is_ours = False
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(pin))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
