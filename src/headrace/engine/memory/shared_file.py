"""Shared memory as ranges of one nameless, sparse file. It is not in /dev/shm, whose size may be small."""

from __future__ import annotations

import ctypes
import mmap
import os
import sys
import tempfile
import threading
import weakref
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from headrace.core.libc import libc

_MADV_REMOVE, _MOVE_TO_FIXED_ADDRESS, _MAP_FIXED = 9, 3, 16


def nameless_file() -> int:
    if sys.platform != "linux":
        return _temporary_file()
    descriptor: int = libc().memfd_create(b"headrace", 1)  # closed on exec
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), f"no shared memory: {os.strerror(ctypes.get_errno())}")
    return descriptor


def _temporary_file() -> int:
    with tempfile.TemporaryFile(prefix="headrace-") as file:
        return os.dup(file.fileno())


def give_back(pages: NDArray[np.uint8]) -> None:
    """Free these pages of a shared mapping, on Linux. They read as zeros from then on."""
    libc().madvise(pages.__array_interface__["data"][0], pages.nbytes, _MADV_REMOVE)


def _map(size: int, flags: int, descriptor: int, offset: int, at: int | None = None) -> int:
    address: int = libc().mmap(at, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, descriptor, offset)
    if address == -1:
        raise MemoryError(f"could not map {size:,} bytes: {os.strerror(ctypes.get_errno())}")
    return address


class Mapping:
    """Python's own mmap would hold a descriptor for every batch that the user keeps."""

    _address = 0

    def __init__(self, descriptor: int, offset: int, size: int) -> None:
        self._libc, self._getpid = libc(), os.getpid
        self.leased_bytes = size
        # The process that frees the range as it unmaps it. A forked copy must not.
        self._owner: int | None = None
        self._address = _map(size, mmap.MAP_SHARED, descriptor, offset)
        self.__array_interface__ = {
            "version": 3,
            "data": (self._address, False),
            "shape": (size,),
            "typestr": "|u1",
        }

    def _free(self) -> None:
        raise NotImplementedError

    def __del__(self) -> None:
        if self._address:
            if self._owner == self._getpid():
                self._free()
            self._libc.munmap(self._address, self.leased_bytes)


class _File:
    def __init__(self, descriptor: int) -> None:
        self.address, self._end, self._lock = descriptor, 0, threading.Lock()
        weakref.finalize(self, os.close, descriptor)

    def _extend(self, size: int) -> int:
        with self._lock:
            offset, self._end = self._end, self._end + size
            os.ftruncate(self.address, self._end)
        return offset


class MemoryFile(_File):
    """Linux's. No offset is used twice, so a worker's old mappings are harmless."""

    def __init__(self) -> None:
        super().__init__(nameless_file())

    def allocate(self, size: int) -> tuple[NDArray[np.uint8], int]:
        offset = self._extend(size)
        return np.asarray(_MemoryRange(self.address, offset, size)), offset


class _MemoryRange(Mapping):
    def __init__(self, descriptor: int, offset: int, size: int) -> None:
        super().__init__(descriptor, offset, size)
        self._owner = os.getpid()

    def make_private(self) -> None:
        """Put a copy that is this process's own at the same address."""
        size, self._owner = self.leased_bytes, None
        copy = _map(size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
        ctypes.memmove(copy, self._address, size)
        alias = self._libc.mremap(self._address, 0, size, 1, None)  # outlasts the move, to free the pages by
        self._libc.mremap(copy, size, size, _MOVE_TO_FIXED_ADDRESS, self._address)
        self._libc.madvise(alias, size, _MADV_REMOVE)
        self._libc.munmap(alias, size)

    def _free(self) -> None:
        self._libc.madvise(self._address, self.leased_bytes, _MADV_REMOVE)


class TemporaryFile(_File):
    """For macOS, which has no file in memory that can grow. Ranges are used again, to keep it small."""

    def __init__(self) -> None:
        super().__init__(_temporary_file())
        # The offsets of free ranges, by their size, which is a power of two.
        self._unused: defaultdict[int, list[int]] = defaultdict(list)

    def allocate(self, size: int) -> tuple[NDArray[np.uint8], int]:
        room = max(1 << (size - 1).bit_length(), mmap.PAGESIZE)
        try:
            offset = self._unused[room].pop()
        except IndexError:
            offset = self._extend(room)
        return np.asarray(_TemporaryRange(self, offset, size, self._unused[room])), offset


class _TemporaryRange(Mapping):
    def __init__(self, file: TemporaryFile, offset: int, size: int, unused: list[int]) -> None:
        super().__init__(file.address, offset, size)
        self._owner, self._file, self._offset, self._unused = os.getpid(), file, offset, unused

    def make_private(self) -> None:
        """The range is never used again, so it needs no copy."""
        self._owner = None
        _map(
            self.leased_bytes, mmap.MAP_PRIVATE | _MAP_FIXED, self._file.address, self._offset, self._address
        )

    def _free(self) -> None:
        self._unused.append(self._offset)
