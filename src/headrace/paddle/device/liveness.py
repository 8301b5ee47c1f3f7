"""Walks a PIR program. A tensor has memory from the operation that makes it to the last that reads it."""

from __future__ import annotations

from typing import Any

import paddle
from paddle.amp import amp_lists
from paddle.base import core
from paddle.base.libpaddle import pir

from headrace.device.predict.ledger import Block, Ledger
from headrace.device.predict.timeline import BACKWARD, EVALUATION, FORWARD
from headrace.paddle.device.operations import inputs_of, is_described, is_tensor, name_of, tensors_read_by
from headrace.paddle.device.shapes import Shapes

_VIEWS = {"reshape", "flatten", "squeeze", "unsqueeze", "share_data"}
# Under autocast these follow their first input, and keep their own parameters in float32.
_NORMS = {"batch_norm", "sync_batch_norm", "layer_norm"}
# The autocast lists still use these operations' former names.
_FORMER_NAMES = {
    "matmul": "matmul_v2",
    "sum": "reduce_sum",
    "prod": "reduce_prod",
    "embedding": "lookup_table_v2",
    "cross_entropy_with_softmax": "softmax_with_cross_entropy",
}


class Walk:
    """It applies `auto_cast`'s rules itself, since Paddle for the CPU refuses to build most half graphs."""

    def __init__(self, ledger: Ledger, shapes: Shapes, precision: str | None, is_eager: bool = False) -> None:
        self._ledger, self._shapes, self._precision = ledger, shapes, precision
        self._is_eager = is_eager
        self._blocks: dict[int, list[Block]] = {}
        self._halved: set[int] = set()
        self._casts: dict[tuple[int, str], Block] = {}  # by value, and the operation that it was cast for
        if precision:
            self._always_half = amp_lists.white_list()[precision]["O1"]
            self._never_half = amp_lists.black_list()[precision]["O1"]

    def size_of(self, value: Any) -> int:
        if not (elements := self._shapes.elements(value)):
            return 0
        return elements * (2 if value.hash() in self._halved else int(core.size_of_dtype(value.dtype)))

    def provide(self, value: Any, block: Block) -> None:
        self._blocks[value.hash()] = [block]

    def hold(self, value: Any) -> None:
        """The value is still needed now."""
        for block in self._blocks_of(value):
            block.died = max(block.died, self._ledger.now)

    def run(self, op: Any, phase: str, layer: str) -> None:
        self._ledger.advance(phase, layer)
        name, described = name_of(op).removesuffix("_grad"), is_described(op)
        read = [
            value
            for value in op.operands_source()
            if value.initialized() and not (described and op.is_no_need_buffer(value))
        ]
        if op.num_regions():
            read += pir.get_used_external_value(op)
            self._ledger.notes.append(f"What is made and freed inside `{name}` blocks is left out.")
        is_half = self._cast_inputs(op, name, phase) if self._precision else False
        for value in read:
            if phase == BACKWARD and (cast := self._casts.get((value.hash(), name))):
                cast.died = self._ledger.now
                continue
            self.hold(value)
            for block in self._blocks_of(value) if phase == FORWARD else ():
                block.last_forward_read = self._ledger.now
        in_place = pir.get_op_inplace_info(op) if described and op.name().endswith("_") else {}
        for position, value in enumerate(op.results()):
            if not value.initialized():
                continue
            if is_half and is_tensor(value) and value.dtype == core.DataType.FLOAT32:
                self._halved.add(value.hash())
            if position in in_place:
                blocks = self._blocks_of(op.operand_source(in_place[position]))
            elif not is_tensor(value):  # a list, whose tensors get their memory when they are taken out
                blocks = [block for source in read for block in self._blocks_of(source)]
            elif position == 0 and name in _VIEWS and read:
                blocks = self._blocks_of(read[0])
            elif position == 0 and phase == BACKWARD and (overwritten := self._overwritten(op, value)):
                blocks = overwritten
            else:
                blocks = [self._allocate(self.size_of(value))]
            self._blocks[value.hash()] = blocks

    def _overwritten(self, op: Any, result: Any) -> list[Block]:
        """Where it has a kernel for that, eager mode writes a gradient over one that nothing else needs."""
        if not (self._is_eager and hasattr(paddle._C_ops, f"{name_of(op)}_")):
            return []
        incoming = inputs_of(op).get("out_grad")
        if incoming is None or not incoming.has_one_use():
            return []
        blocks = self._blocks_of(incoming)
        return blocks if [block.size for block in blocks] == [self.size_of(result)] else []

    def _blocks_of(self, value: Any) -> list[Block]:
        return self._blocks.get(value.hash(), []) if value.initialized() else []

    def _allocate(self, size: int) -> Block:
        block = self._ledger.allocate(size)
        block.died = self._ledger.now
        return block

    def _cast_inputs(self, op: Any, name: str, phase: str) -> bool:
        """Make the copies that autocast would, and say whether the operation runs in half precision."""
        floats = [
            value
            for value in tensors_read_by(op)
            if value.dtype == core.DataType.FLOAT32 and not _is_setting(value)
        ]
        floats = floats[:1] if name in _NORMS else floats
        halved = [value.hash() in self._halved for value in floats]
        if phase not in (FORWARD, EVALUATION):
            # A cast input's gradient is made in the cast's type, and then cast back.
            casts = [self._casts[v.hash(), name] for v in floats if (v.hash(), name) in self._casts]
            self._allocate(sum(cast.size for cast in casts))
            return phase == BACKWARD and any(halved)
        listed = {name, _FORMER_NAMES.get(name)}
        follows = bool(halved) and all(halved) and name != "cast" and not listed & self._never_half
        is_half = follows or bool(listed & self._always_half)
        for value, was_half in zip(floats, halved, strict=True):
            if was_half != is_half and is_described(op) and name != "cast":
                self._casts[value.hash(), name] = self._allocate(
                    self._shapes.elements(value) * (2 if is_half else 4)
                )
        return is_half


def _is_setting(value: Any) -> bool:
    """A scalar argument, such as dropout's rate."""
    return name_of(value.get_defining_op()) == "full" and list(value.shape) == [1]
