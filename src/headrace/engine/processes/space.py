"""A worker process's view of the budget: it has to ask its proxy for memory."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.context import Head
from headrace.core.errors import BudgetError
from headrace.core.nest import Path
from headrace.engine.arena import Mapping
from headrace.engine.budget import Cancelled
from headrace.engine.buffers import SMALLEST_POOLED
from headrace.engine.memo import look_up
from headrace.engine.placement import SLOT, Placement
from headrace.engine.processes.messages import (
    Refusal,
    Shared,
    WantsBlock,
    WantsColumn,
    WantsHead,
    WantsScratch,
    WantsStamp,
)
from headrace.engine.processes.wire import Location

# Blocks are recycled, and mapping one again would fault in every page again.
_KEPT_MAPPINGS = 64


class ChildSpace(Placement):
    def __init__(self, connection: Connection, arena: int | None) -> None:
        super().__init__(0, 0)
        self._connection = connection
        self._arena = arena
        self._mappings: OrderedDict[int, Mapping] = OrderedDict()
        # The address and size of each of the job's columns, by its offset in the arena.
        self._granted: dict[int, tuple[int, int]] = {}
        self._memo: memoryview | None = None
        self._memo_place: tuple[int, int] | None = None
        self.allowance = self.held_bytes = self.most_needed = self.shipped_bytes = 0

    def start_job(self) -> None:
        self.forget_task()
        self._granted = {}
        self.held_bytes = 0

    def add_column(self, path: Path, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        assert self.columns is not None
        shared = self._ask(WantsColumn(path, shape, dtype.str))
        column = self.columns.arrays[path] = self._attach(shared)
        self._granted[shared.offset] = _address(column), column.nbytes

    @contextmanager
    def scratch(self, size: int, unseen: int = 0, kept: int = 0) -> Iterator[NDArray[np.uint8]]:
        self.need(size + unseen + kept, for_batch=False)
        yield np.empty(size, np.uint8)

    def read_ahead(self, url: str) -> Head | None:
        head: Head | None = self._ask(WantsHead(self.board[SLOT], url))
        return head

    def stamp_ahead(self, url: str) -> tuple[Any] | None:
        stamp: tuple[Any] | None = self._ask(WantsStamp(self.board[SLOT], url))
        return stamp

    def recall(self, key: bytes) -> bytes | None:
        return look_up(self._memo, key) if self._memo else None

    def use_memo(self, place: tuple[int, int] | None, has_room: bool) -> None:
        if self._arena is None:
            return
        if place != self._memo_place:
            self._memo_place = place
            self._memo = np.asarray(Mapping(self._arena, *place, owns=False)).data if place else None
        self.has_room, self.wanted_room = has_room, False

    def need(self, extra: int, for_batch: bool) -> None:
        """Have that much reserved beside the samples that are held."""
        total = self.held_bytes + extra
        self.most_needed = max(self.most_needed, total)
        if total > self.allowance + SMALLEST_POOLED:
            self.allowance = self._ask(WantsScratch(total, for_batch))

    def share(self, array: NDArray[Any]) -> Location | None:
        """Where the parent finds this array, after copying it to the arena if it is large."""
        if self._granted and array.flags.c_contiguous:
            address = _address(array)
            for offset, (start, size) in self._granted.items():
                if start <= address and address + array.nbytes <= start + size:
                    return offset, address - start, array.shape, array.dtype.str
        if self._arena is None or array.nbytes < SMALLEST_POOLED:
            return None
        shared = self._ask(WantsBlock(array.nbytes))
        np.ndarray(array.shape, array.dtype, self._attach(shared))[...] = array
        self.shipped_bytes += array.nbytes
        return shared.offset, 0, array.shape, array.dtype.str

    def _ask(self, request: WantsColumn | WantsBlock | WantsScratch | WantsHead | WantsStamp) -> Any:
        self._connection.send(request)
        answer = self._connection.recv()
        if not isinstance(answer, Refusal):
            return answer
        if answer.fatal and isinstance(answer.error, BudgetError):
            self.fatal_error = answer.error
        raise answer.error or Cancelled()

    def _attach(self, shared: Shared) -> NDArray[Any]:
        assert self._arena is not None
        mappings = self._mappings
        if shared.offset not in mappings:
            mappings[shared.offset] = Mapping(self._arena, shared.offset, shared.block_size, owns=False)
            if len(mappings) > _KEPT_MAPPINGS:
                mappings.popitem(last=False)
        mappings.move_to_end(shared.offset)
        return np.asarray(_Typed(mappings[shared.offset], shared))


class _Typed:
    """Makes an array over a mapping that is itself the base of its rows, as `Columns` expects."""

    def __init__(self, mapping: Mapping, shared: Shared) -> None:
        self._mapping = mapping
        self.leased_bytes = mapping.leased_bytes
        self.__array_interface__ = mapping.__array_interface__ | {
            "shape": shared.shape,
            "typestr": shared.dtype,
        }


def _address(array: NDArray[Any]) -> int:
    address: int = array.__array_interface__["data"][0]
    return address
