"""The C library's memory calls, outside Windows."""

from __future__ import annotations

import ctypes
import mmap
import sys
from functools import cache
from typing import Any

from headrace.core.sizes import MiB

# glibc keeps at most this much free at the top of a thread's heap.
_MOST_KEPT = 64 * MiB
_PIECE = MiB


@cache
def libc(keeps_gil: bool = False) -> Any:
    library = (ctypes.PyDLL if keeps_gil else ctypes.CDLL)(None, use_errno=True)
    pointer, size, number = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    library.mmap.restype = ctypes.c_ssize_t
    library.mmap.argtypes = pointer, size, number, number, number, ctypes.c_int64
    library.munmap.argtypes = pointer, size
    library.madvise.argtypes = pointer, size, number
    library.malloc.restype, library.malloc.argtypes, library.free.argtypes = pointer, [size], [pointer]
    if sys.platform == "linux":
        library.mremap.restype, library.mremap.argtypes = (
            ctypes.c_ssize_t,
            (pointer, size, size, number, pointer),
        )
    return library


def return_freed_memory(by_this_thread: int = 0) -> None:
    """glibc keeps what each thread has freed, for that thread. This one has just freed that many bytes."""
    if sys.platform != "linux" or not hasattr(libc(), "malloc_trim"):
        return
    libc().malloc_trim(0)
    # That leaves the top of a thread's heap, whose pages can be dropped only by allocating them.
    quick = libc(keeps_gil=True)
    pieces = [quick.malloc(_PIECE) for _ in range(min(by_this_thread, _MOST_KEPT) // _PIECE)]
    for piece in filter(None, pieces):
        quick.madvise(piece + -piece % mmap.PAGESIZE, _PIECE - mmap.PAGESIZE, mmap.MADV_DONTNEED)
        quick.free(piece)
