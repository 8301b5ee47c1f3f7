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

import numpy as np
from numpy.typing import NDArray

from headrace.core.libc import libc

AVAILABLE = sys.platform == "linux"
_MADV_REMOVE, _MOVE_TO_FIXED_ADDRESS = 9, 3


def nameless_file() -> int:
    descriptor: int = libc().memfd_create(b"headrace", 1)  # closed on exec
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), f"no shared memory: {os.strerror(ctypes.get_errno())}")
    return descriptor


def give_back(pages: NDArray[np.uint8]) -> None:
    """Free these pages of a shared mapping. They read as zeros from then on."""
    libc().madvise(pages.__array_interface__["data"][0], pages.nbytes, _MADV_REMOVE)


def _map(size: int, flags: int, descriptor: int, offset: int) -> int:
    address: int = libc().mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, descriptor, offset)
    if address == -1:
        raise MemoryError(f"could not map {size:,} bytes: {os.strerror(ctypes.get_errno())}")
    return address


class Mapping:
    """Python's own mmap would hold a descriptor for every batch that the user keeps."""

    _address = 0

    def __init__(self, descriptor: int, offset: int, size: int, owns: bool) -> None:
        self._libc, self._getpid = libc(), os.getpid
        self.leased_bytes = size
        self._owner = os.getpid() if owns else None
        self._address = _map(size, mmap.MAP_SHARED, descriptor, offset)
        self.__array_interface__ = {
            "version": 3,
            "data": (self._address, False),
            "shape": (size,),
            "typestr": "|u1",
        }

    def make_private(self) -> None:
        """Put a copy that is this process's own at the same address."""
        size, self._owner = self.leased_bytes, None
        copy = _map(size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
        ctypes.memmove(copy, self._address, size)
        alias = self._libc.mremap(self._address, 0, size, 1, None)  # outlasts the move, to free the pages by
        self._libc.mremap(copy, size, size, _MOVE_TO_FIXED_ADDRESS, self._address)
        self._libc.madvise(alias, size, _MADV_REMOVE)
        self._libc.munmap(alias, size)

    def __del__(self) -> None:
        if self._address:
            if self._owner == self._getpid():  # a forked copy must not free the parent's pages
                self._libc.madvise(self._address, self.leased_bytes, _MADV_REMOVE)
            self._libc.munmap(self._address, self.leased_bytes)


class SharedFile:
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
