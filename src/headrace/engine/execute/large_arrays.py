"""Large arrays that the user's code holds reach workers as their own file or, on Linux, as one copy."""

from __future__ import annotations

import mmap
import os
import weakref
from collections.abc import Sequence
from pickle import PickleBuffer
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from headrace.core.footprint import root_of
from headrace.engine.memory.buffers import block_size
from headrace.engine.memory.shared_file import nameless_file

# A path that opens the file, and each buffer's start and size in it.
Place = tuple[str, list[tuple[int, int]]]


class SharedBuffers:
    def __init__(self, buffers: Sequence[PickleBuffer], digest: bytes) -> None:
        self.digest, descriptor, end = digest, nameless_file(), 0
        weakref.finalize(self, os.close, descriptor)
        self.place: Place = f"/proc/{os.getpid()}/fd/{descriptor}", []
        with open(descriptor, "wb", closefd=False) as file:
            for buffer in buffers:
                file.seek(end)
                self.place[1].append((end, size := file.write(buffer.raw())))
                end += block_size(size)

    @classmethod
    def of(cls, buffers: Sequence[PickleBuffer], earlier: SharedBuffers | None) -> SharedBuffers | None:
        digest = b"".join(xxhash.xxh3_128_digest(buffer.raw()) for buffer in buffers)
        return earlier if earlier and earlier.digest == digest else cls(buffers, digest) if buffers else None


def buffers_at(place: Place) -> list[memoryview]:
    """A worker that writes to one gets its own copy of that page."""
    with open(place[0], "rb") as file:
        mapped = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    return [mapped[start : start + size] for start, size in place[1]]


def by_file(array: NDArray[Any]) -> Any:
    """How to pickle a view of a mapped file without its content, if that is what it is."""
    root = root_of(array)
    if not isinstance(root, np.memmap) or root.mode == "c" or not os.path.isfile(root.filename or ""):
        return NotImplemented
    start = array.__array_interface__["data"][0] - root.__array_interface__["data"][0]
    file = root.filename, "r" if root.mode == "r" else "r+", root.offset, root.nbytes
    return _mapped_again, (*file, (array.shape, array.dtype, start, array.strides))


def _mapped_again(name: str, mode: Any, offset: int, size: int, view: tuple[Any, ...]) -> NDArray[Any]:
    shape, dtype, start, strides = view
    return np.ndarray(shape, dtype, np.memmap(name, np.uint8, mode, offset, size), start, strides)
