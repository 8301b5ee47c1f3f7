"""From a finished batch of NumPy arrays to what the training loop gets."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.errors import add_note
from headrace.core.nest import Path, field_name, map_leaves
from headrace.core.remainder import Arrays, Computed, Remainder
from headrace.core.tensors import as_numpy, is_numeric, is_tensor
from headrace.engine.execute.local import LocalContext
from headrace.engine.execute.worker import LastStep
from headrace.engine.memory.buffers import SMALLEST_POOLED, lease_of
from headrace.engine.memory.pins import Pin, PinError
from headrace.engine.output import padding
from headrace.engine.output.handoff import Handoff
from headrace.engine.schedule.task import Result
from headrace.plan.stages import REJECTED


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
        remainder: Remainder | None,
    ) -> None:
        """`mark` flags padding in a result that the last section does not collate."""
        self._handoff, self._remainder = handoff, remainder
        self.pins = bool(handoff and handoff.pinner)
        self.mark = mark
        self._ahead: _Transfer | None = None
        self.last_step: LastStep | None = None
        if last_step:
            self.last_step = lambda result, _: last_step(result.batch)
        elif mark or self.pins:
            self.last_step = partial(_finish, bool(mark), self.pins)

    def deliver(self, batch: Any, following: Callable[[], Any] | None = None) -> Any:
        handoff, remainder = self._handoff, self._remainder
        if handoff is None:
            return (
                _computed(remainder.applied(batch), lambda field: field.result(Arrays()))
                if remainder
                else batch
            )
        transfer, self._ahead = self._ahead, None
        if transfer is None or transfer.source is not batch:
            if transfer:
                transfer.wait()
            transfer = _start(handoff, batch, remainder)
        transfer.wait()
        if handoff.overlaps and following and (next_batch := following()) is not REJECTED:
            try:
                self._ahead = _start(handoff, next_batch, remainder)
            except Exception:
                self._ahead = None  # it fails again, at its own place in the order
        # Only now, so that the batch ahead takes the device no more bytes than travel.
        return _computed(transfer.result, handoff.compute) if remainder else transfer.result

    def close(self) -> None:
        transfer, self._ahead = self._ahead, None
        if transfer:
            transfer.wait()


def _start(handoff: Handoff, batch: Any, remainder: Remainder | None) -> _Transfer:
    staging: list[Any] = []
    sent: list[Any] = []

    def start(leaf: Any, send: Callable[[Any], Any]) -> Any:
        if type(leaf) is np.ndarray or not (is_tensor(leaf) and handoff.owns(leaf)):
            scalar = handoff.scalars and isinstance(leaf, np.generic)
            array = as_numpy(leaf) if scalar or is_tensor(leaf) else leaf
            if not is_numeric(array):
                return leaf
            _pin(handoff, array)
            leaf = handoff.wrap(_plain(array))
        staging.append(leaf)
        sent.append(send(leaf))
        return sent[-1]

    def convert(path: Path, leaf: Any) -> Any:
        try:
            if not isinstance(leaf, Computed):
                return start(leaf, handoff.send)
            operands = tuple(
                tuple(start(each, handoff.send_operand) for each in own) for own in leaf.operands
            )
            return Computed(start(leaf.source, handoff.send_source), leaf.functions, operands)
        except Exception as error:
            add_note(error, f"headrace: could not hand {field_name(path)} to the framework")
            raise

    fitted = handoff.fitted(batch)
    result = map_leaves(convert, remainder.applied(fitted) if remainder else fitted)
    return _Transfer(batch, staging, result, handoff.fence(sent))


def _computed(batch: Any, compute: Callable[[Computed], Any]) -> Any:
    return map_leaves(lambda _, leaf: compute(leaf) if isinstance(leaf, Computed) else leaf, batch)


def _pin(handoff: Handoff, array: NDArray[Any]) -> None:
    lease = handoff.pinner and lease_of(array)
    if not (handoff.pinner and lease) or lease.block.field is None or lease.block.pin:
        return
    try:
        lease.block.pin = Pin(lease.block.bytes, handoff.pinner, lease.pool.is_locked)
    except PinError as error:
        handoff.pinner = None
        warnings.warn(
            f"headrace could not pin memory ({error}). Batches still reach the device, but more slowly.",
            stacklevel=2,
        )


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
        if (lease := lease_of(leaf)) and lease.block.field is not None and leaf.flags.c_contiguous:
            return leaf
        pooled: dict[Path, Any] = {}
        context.allocate(leaf.shape, leaf.dtype, pooled, path, is_field=True)
        pooled[path][...] = leaf
        return pooled[path]

    return map_leaves(move, batch)
