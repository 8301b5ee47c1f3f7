"""The context in a worker process, which asks its transport for memory and files."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.cache.notes import TaskNotes
from headrace.core.context import Cancelled
from headrace.core.nest import Path
from headrace.engine.execute.context import SLOT, TaskContext
from headrace.engine.execute.pickling import Location
from headrace.engine.execute.processes.messages import Call, Refusal, Request, Shared
from headrace.engine.memory.buffers import SMALLEST_POOLED
from headrace.engine.memory.columns import Columns
from headrace.engine.memory.shared import attach

# Blocks are recycled, and mapping one again would fault in every page again.
_KEPT_MAPPINGS = 64


class ChildContext(TaskContext):
    def __init__(self, connection: Connection, shared: int | str) -> None:
        super().__init__(0, 0)
        self._connection, self._shared, self.storage = connection, shared, self
        self._mappings: OrderedDict[tuple[int, int], NDArray[np.uint8]] = OrderedDict()
        self._notes_place: tuple[int, int] | None = None
        self._table: memoryview | None = None
        self.forget_job()

    def forget_job(self) -> None:
        self.job: int | None = None
        self.samples: dict[int, Any] = {}
        self.columns, self.result, self._held = None, None, 0  # type: ignore[assignment]
        # The address and size of each of the job's columns, by its offset in the shared file.
        self._granted: dict[int, tuple[int, int]] = {}
        if isinstance(self._shared, str):  # a named section lasts while anyone has it mapped
            self._mappings.clear()

    def adopt(self, request: Request) -> None:
        if request.job != self.job:
            self.forget_job()
            self.job, self.columns = request.job, Columns(request.rows) if request.rows else None
        self.seed, self.epoch, self.pass_name = request.seed, request.epoch, request.pass_name
        self._keeps, self._allowance = request.keeps, request.allowance
        self.most_needed = self.loose_bytes = 0
        if (place := request.notes) != self._notes_place:
            self._table = place and attach(self._shared, *place).data
        self._notes_place, self.notes = place, TaskNotes(self._table, request.has_room_for_notes)

    def head(self, url: str) -> Any:
        return self._ask("head", url, self.progress[SLOT])

    def stamp(self, url: str) -> Any:
        return self._ask("stamp", url, self.progress[SLOT])

    def add_column(self, path: Path, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        assert self.columns is not None
        shared = self._ask("column", path, shape, dtype.str)
        column = self.columns.arrays[path] = self._attach(shared)
        self._granted[shared.offset] = _address(column), column.nbytes

    @contextmanager
    def scratch(self, size: int, unseen: int = 0, kept: int = 0) -> Iterator[NDArray[np.uint8]]:
        self._need(size + unseen + kept, for_batch=False)
        yield np.empty(size, np.uint8)

    def spare_bytes(self, most: int) -> int:
        size: int = most if most <= self._allowance else self._ask("spare_bytes", most)
        return size

    @property
    def held(self) -> int:
        return self._held + (self.columns.bytes if self.columns else 0)

    def grow(self, size: int) -> None:
        if self._keeps:
            self._held += size
            self._need(0, for_batch=True)
        else:
            self.loose_bytes += size

    def hold(self, total: int) -> None:
        """What lies in the columns has been paid for."""
        self._held = max(total - sum(size for _, size in self._granted.values()), 0)
        self._need(0, for_batch=True)

    def share(self, array: NDArray[Any]) -> Location | None:
        """Where the parent finds this array, after copying it to the shared file if it is large."""
        if self._granted and array.flags.c_contiguous:
            address = _address(array)
            for offset, (start, size) in self._granted.items():
                if start <= address and address + array.nbytes <= start + size:
                    return offset, address - start, array.shape, array.dtype.str
        if array.nbytes < SMALLEST_POOLED:
            return None
        shared = self._ask("block", array.nbytes)
        np.ndarray(array.shape, array.dtype, self._attach(shared))[...] = array
        self.loose_bytes = max(self.loose_bytes - array.nbytes, 0)
        return shared.offset, 0, array.shape, array.dtype.str

    def _need(self, extra: int, for_batch: bool) -> None:
        """Have that much reserved beside the samples that are held."""
        total = self._held + extra
        self.most_needed = max(self.most_needed, total)
        if total > self._allowance + SMALLEST_POOLED:
            self._allowance = self._ask("scratch", total, for_batch)

    def _ask(self, name: str, *arguments: Any) -> Any:
        self._connection.send(Call(name, arguments))
        if not isinstance(answer := self._connection.recv(), Refusal):
            return answer
        if answer.fatal and isinstance(answer.error, Exception):
            self.fatal_error = answer.error
        raise answer.error or Cancelled()

    def _attach(self, shared: Shared) -> NDArray[Any]:
        """An array that is itself the base of its rows, as `Columns` expects."""
        mappings, place = self._mappings, (shared.offset, shared.block_size)
        if place not in mappings:
            mappings[place] = attach(self._shared, *place)
            if len(mappings) > _KEPT_MAPPINGS:
                mappings.popitem(last=False)
        mappings.move_to_end(place)
        mapping = mappings[place]
        interface = mapping.__array_interface__ | {"shape": shared.shape, "typestr": shared.dtype}
        del interface["descr"]
        owner = SimpleNamespace(
            mapping=mapping, leased_bytes=shared.block_size, __array_interface__=interface
        )
        return np.asarray(owner)


def _address(array: NDArray[Any]) -> int:
    address: int = array.__array_interface__["data"][0]
    return address
