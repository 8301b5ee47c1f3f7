"""From NumPy to the user's framework and device. The frameworks' own parts subclass `Handoff`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.errors import add_note
from headrace.core.nest import Path, field_name, map_leaves
from headrace.core.tensors import as_numpy, is_numeric, is_tensor
from headrace.engine.execute.local import LocalContext
from headrace.engine.execute.worker import LastStep
from headrace.engine.memory.buffers import SMALLEST_POOLED, lease_of
from headrace.engine.output import padding
from headrace.engine.schedule.task import Result
from headrace.plan.stages import REJECTED


class Handoff(ABC):
    # Whether copies run in the background, so that starting one early hides it.
    overlaps = False
    # Whether they do so only from pinned memory.
    pins = False
    # Whether NumPy's scalars become tensors too.
    scalars = True

    @abstractmethod
    def owns(self, tensor: Any) -> bool:
        """Whether the tensor is this framework's."""

    @abstractmethod
    def wrap(self, array: NDArray[Any]) -> Any:
        """A tensor over the array's own memory, where the framework allows that."""

    @abstractmethod
    def send(self, tensor: Any) -> Any:
        """Start the tensor on its way to the device, if there is one."""

    def fence(self, tensors: list[Any]) -> Callable[[], object]:
        """A function that returns once the tensors just sent are ready for use."""
        return lambda: None

    def pin(self, address: int, size: int) -> Callable[[], object] | None:
        """Page-lock memory, and return how to undo that."""
        return None


@dataclass
class _Transfer:
    # The host arrays stay referenced, and so are not recycled, until the copy has ended.
    source: Any
    staging: list[Any]
    result: Any
    wait: Callable[[], object]


class Output:
    """Converts batches as they are delivered, and starts the next one's copy ahead of time."""

    def __init__(
        self,
        handoff: Handoff | None,
        last_step: Callable[[Any], Any] | None,
        mark: Callable[[Any, Any], Any] | None,
    ) -> None:
        """`mark` flags padding in a result that the last section does not collate."""
        self._handoff = handoff
        self.mark = mark
        self._ahead: _Transfer | None = None
        self.last_step: LastStep | None = None
        if last_step:
            self.last_step = lambda result, _: last_step(result.batch)
        elif mark or (handoff and handoff.pins):
            self.last_step = partial(_finish, bool(mark), bool(handoff and handoff.pins))

    def deliver(self, batch: Any, following: Callable[[], Any] | None = None) -> Any:
        handoff = self._handoff
        if handoff is None:
            return batch
        transfer, self._ahead = self._ahead, None
        if transfer is None or transfer.source is not batch:
            if transfer:
                transfer.wait()
            transfer = _start(handoff, batch)
        transfer.wait()
        if handoff.overlaps and following and (next_batch := following()) is not REJECTED:
            try:
                self._ahead = _start(handoff, next_batch)
            except Exception:
                self._ahead = None  # it fails again, at its own place in the order
        return transfer.result

    def close(self) -> None:
        transfer, self._ahead = self._ahead, None
        if transfer:
            transfer.wait()


def _start(handoff: Handoff, batch: Any) -> _Transfer:
    staging: list[Any] = []
    sent: list[Any] = []

    def convert(path: Path, leaf: Any) -> Any:
        try:
            if type(leaf) is np.ndarray or not (is_tensor(leaf) and handoff.owns(leaf)):
                scalar = handoff.scalars and isinstance(leaf, np.generic)
                array = as_numpy(leaf) if scalar or is_tensor(leaf) else leaf
                if not is_numeric(array):
                    return leaf
                if handoff.pins and (lease := lease_of(array)) and not lease.block.unpin:
                    lease.block.unpin = handoff.pin(lease.block.address, lease.block.size)
                leaf = handoff.wrap(_plain(array))
            staging.append(leaf)
            sent.append(handoff.send(leaf))
        except Exception as error:
            add_note(error, f"headrace: could not hand {field_name(path)} to the framework")
            raise
        return sent[-1]

    result = map_leaves(convert, batch)
    return _Transfer(batch, staging, result, handoff.fence(sent))


def _plain(array: NDArray[Any]) -> NDArray[Any]:
    """Frameworks refuse, or misread, negative strides, foreign byte order and read-only memory."""
    flags = array.flags
    forwards = flags.c_contiguous and min(array.strides, default=0) >= 0
    if forwards and flags.writeable and flags.aligned and array.dtype.isnative:
        return array
    return np.array(array, array.dtype.newbyteorder("="), order="C")


def _finish(marks_padding: bool, pins: bool, result: Result, context: LocalContext) -> Any:
    batch = result.batch
    if marks_padding:
        batch = padding.marked(batch, context.job.padding_of_batch(result.kept or 0))
    return _into_pool(batch, context) if pins else batch


def _into_pool(batch: Any, context: LocalContext) -> Any:
    """Move large arrays that a user's function made into blocks, which can be pinned once and reused."""

    def move(path: Path, leaf: Any) -> Any:
        if not is_numeric(leaf) or leaf.nbytes < SMALLEST_POOLED:
            return leaf
        if lease_of(leaf) and leaf.flags.c_contiguous:
            return leaf
        pooled: dict[Path, Any] = {}
        context.allocate(leaf.shape, leaf.dtype, pooled, path)
        pooled[path][...] = leaf
        return pooled[path]

    return map_leaves(move, batch)


def pin_with(cudart: Any, address: int, size: int) -> Callable[[], object]:
    """Page-lock memory through a framework's binding of the CUDA runtime."""
    portable = 1  # pinned for every device, not only the current one
    if status := int(cudart.cudaHostRegister(address, size, portable)):
        raise RuntimeError(f"CUDA could not pin {size:,} bytes (error {status}); leave device= out")
    return lambda: cudart.cudaHostUnregister(address)
