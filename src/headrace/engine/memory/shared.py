"""Memory that worker processes can reach. It has no name that outlasts them, whatever ends them."""

from __future__ import annotations

import mmap
import secrets
import sys
from itertools import count
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from headrace.engine.memory.shared_file import Mapping, MemoryFile, TemporaryFile


class SharedMemory(Protocol):
    @property
    def address(self) -> int | str:
        """What a worker needs to reach it: a descriptor or a name."""

    def allocate(self, size: int) -> tuple[NDArray[np.uint8], int]:
        """A block, which lasts as long as that array, and its offset."""


class Sections:
    """Windows cannot free part of a file that is mapped, so each block is a section of its own."""

    def __init__(self) -> None:
        self.address, self._numbers = f"headrace-{secrets.token_hex(8)}", count()

    def allocate(self, size: int) -> tuple[NDArray[np.uint8], int]:
        number = next(self._numbers)
        return attach(self.address, number, size), number


def new_shared_memory() -> SharedMemory:
    if sys.platform == "win32":
        return Sections()
    return MemoryFile() if sys.platform == "linux" else TemporaryFile()


def attach(address: int | str, offset: int, size: int) -> NDArray[np.uint8]:
    if sys.platform == "win32":
        return np.frombuffer(mmap.mmap(-1, size, f"{address}-{offset}"), np.uint8)
    return np.asarray(Mapping(int(address), offset, size))
