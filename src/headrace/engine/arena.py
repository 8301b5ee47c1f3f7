"""Memory that worker processes can reach: one nameless, sparse file a loader. Linux only.

It has no name to leak, and is not in /dev/shm, so that folder's size does not matter.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import sys
import threading
import weakref
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

AVAILABLE = sys.platform == "linux"
_MADV_REMOVE = 9


@cache
def libc() -> Any:
    library = ctypes.CDLL(None, use_errno=True)
    pointer, size, number = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    library.mmap.restype = ctypes.c_ssize_t
    library.mmap.argtypes = pointer, size, number, number, number, ctypes.c_int64
    library.munmap.argtypes = pointer, size
    library.madvise.argtypes = pointer, size, number
    return library


def nameless_file() -> int:
    descriptor: int = libc().memfd_create(b"headrace", 1)  # closed on exec
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), f"no shared memory: {os.strerror(ctypes.get_errno())}")
    return descriptor


def give_back(pages: NDArray[np.uint8]) -> None:
    """Free these pages of a shared mapping. They read as zeros from then on."""
    libc().madvise(pages.__array_interface__["data"][0], pages.nbytes, _MADV_REMOVE)


class Mapping:
    """Python's own mmap would hold a descriptor for every batch that the user keeps."""

    _address = -1

    def __init__(self, descriptor: int, offset: int, size: int, owns: bool) -> None:
        self._libc, self._getpid = libc(), os.getpid
        self.offset, self.leased_bytes = offset, size
        self._owner = os.getpid() if owns else None
        access = mmap.PROT_READ | mmap.PROT_WRITE
        self._address = self._libc.mmap(None, size, access, mmap.MAP_SHARED, descriptor, offset)
        if self._address == -1:
            raise MemoryError(f"could not map {size:,} bytes: {os.strerror(ctypes.get_errno())}")
        self.__array_interface__ = {
            "version": 3,
            "data": (self._address, False),
            "shape": (size,),
            "typestr": "|u1",
        }

    def __del__(self) -> None:
        if self._address != -1:
            if self._owner == self._getpid():  # a forked copy must not free the parent's pages
                self._libc.madvise(self._address, self.leased_bytes, _MADV_REMOVE)
            self._libc.munmap(self._address, self.leased_bytes)


class Arena:
    def __init__(self) -> None:
        self.descriptor = nameless_file()
        weakref.finalize(self, os.close, self.descriptor)
        self._end = 0
        self._lock = threading.Lock()

    def allocate(self, size: int) -> tuple[NDArray[np.uint8], int]:
        """Memory and its offset. No offset is used twice, so a worker's old mappings are harmless."""
        with self._lock:
            offset, self._end = self._end, self._end + size
            os.ftruncate(self.descriptor, self._end)
        return np.asarray(Mapping(self.descriptor, offset, size, owns=True)), offset
