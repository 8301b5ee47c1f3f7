"""A GPU through CUDA's driver, which every framework and version shares.

The frameworks' own ways to pin act on the calling thread's current device, and leave a failure behind for the
next kernel launch to raise.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, cached_property
from typing import Any

from headrace.engine.memory.pins import PinError

_PORTABLE = 1  # pinned for every device


@cache
def driver() -> Any:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


class Gpu:
    def __init__(self, number: int) -> None:
        self.number = number

    @contextmanager
    def made_current(self) -> Iterator[None]:
        """For this thread, unless the driver is another maker's."""
        with ExitStack() as stack:
            with suppress(PinError):
                stack.enter_context(self._on_own_gpu())
            yield

    def pin(self, address: int, size: int) -> None:
        with self._on_own_gpu():
            _call("cuMemHostRegister_v2", ctypes.c_void_p(address), ctypes.c_size_t(size), _PORTABLE)

    def unpin(self, address: int) -> None:
        with self._on_own_gpu():
            _call("cuMemHostUnregister", ctypes.c_void_p(address))

    @cached_property
    def _context(self) -> ctypes.c_void_p:
        """The one that the framework uses on that GPU."""
        device, context = ctypes.c_int(), ctypes.c_void_p()
        _call("cuInit", 0)
        _call("cuDeviceGet", ctypes.pointer(device), self.number)
        _call("cuDevicePrimaryCtxRetain", ctypes.pointer(context), device)
        return context

    @contextmanager
    def _on_own_gpu(self) -> Iterator[None]:
        _call("cuCtxPushCurrent_v2", self._context)
        try:
            yield
        finally:
            _call("cuCtxPopCurrent_v2", ctypes.pointer(ctypes.c_void_p()))


def _call(name: str, *arguments: object) -> None:
    try:
        status = getattr(driver(), name)(*arguments)
    except OSError as error:
        raise PinError(f"CUDA's driver could not be loaded ({error})") from None
    if status:
        raise PinError(f"{name} failed with CUDA error {status}")
