"""Walks a program of the old IR. A variable has memory from the operation that writes it to its last use."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

from paddle.amp import amp_lists
from paddle.base import core
from paddle.static.amp import fp16_lists

from headrace.device.predict.ledger import Block, Ledger
from headrace.device.predict.timeline import (
    BACKWARD,
    BATCH,
    EVALUATION,
    FORWARD,
    OUTSIDE_LAYERS,
    UPDATE,
    Kind,
)
from headrace.paddle.device.old_ir_shapes import GRADIENT, primal_of, shapes_in
from headrace.paddle.device.shapes import Shape, left_out

# Under mixed precision only X and Y of these are halved.
_NORMS = {"batch_norm", "layer_norm", "instance_norm"}
_FLOAT32 = core.VarDesc.VarType.FP32


def operations(program: Any) -> list[str]:
    return [op.type for block in program.blocks for op in block.ops]


def inputs(program: Any, fed: Collection[str]) -> dict[str, Shape]:
    block = program.global_block()
    read = {name for op in block.ops for name in op.input_arg_names}
    variables = [v for name, v in block.vars.items() if name in read and (v.is_data or name in fed)]
    return {variable.name: list(variable.shape) for variable in variables if not variable.persistable}


def trace(program: Any, fed: dict[str, Shape], size: int, precision: str | None, trains: bool) -> Ledger:
    ops = [op for op in program.global_block().ops if op.type not in ("feed", "fetch")]
    backward = [i for i, op in enumerate(ops) if any(GRADIENT in name for name in op.output_arg_names)]
    gradients = [i for i, op in enumerate(ops) if op.type.endswith("_grad")]
    shapes, unknown = shapes_in(program, fed, size)
    walk = _Walk(program, shapes, precision)
    walk.ledger.advance(FORWARD if trains else EVALUATION, BATCH)
    walk.keep(fed, trains)
    for index, op in enumerate(ops):
        if not gradients or index < backward[0]:
            walk.run(op, FORWARD if trains else EVALUATION)
        elif trains:
            walk.run(op, BACKWARD if index <= gradients[-1] else UPDATE)
    walk.ledger.notes += map(left_out, unknown[:1])
    return walk.ledger


class _Walk:
    """It applies `static.amp.decorate`'s rules itself, since without a GPU that casts nothing."""

    def __init__(self, program: Any, shapes: dict[str, Shape], precision: str | None) -> None:
        self.ledger = Ledger()
        self._program, self._shapes, self._precision = program, shapes, precision
        self._variables = program.global_block().vars
        self._layers = {p.name: p.name.rpartition(".")[0] or p.name for p in program.all_parameters()}
        self._layer = OUTSIDE_LAYERS
        self._blocks: dict[str, Block] = {}
        self._casts: dict[str, Block] = {}  # a variable's copy in the other precision
        self._is_half: dict[str, bool] = {}  # of what operations have written
        if precision:
            self._always_half = amp_lists.white_list()[precision]["O1"]
            self._follow = fp16_lists.gray_list - amp_lists.black_list()[precision]["O1"]

    def keep(self, fed: Collection[str], trains: bool) -> None:
        """The inputs, and the persistable variables. The optimiser names its own after their parameter."""
        used = {name for block in self._program.blocks for op in block.ops for name in op.input_arg_names}
        for name, variable in self._variables.items():
            if name in fed:
                self._blocks[name] = self.ledger.keep(self._size(name), BATCH, Kind.ACTIVATIONS)
            elif name in self._layers:
                self._blocks[name] = self.ledger.keep(self._size(name), self._layers[name], Kind.PARAMETERS)
            elif variable.persistable:
                owner = next((layer for own, layer in self._layers.items() if name.startswith(own)), None)
                size = self._size(name) if trains and name in used else 0
                self._blocks[name] = self.ledger.keep(size, owner or OUTSIDE_LAYERS, Kind.OPTIMIZER)

    def run(self, op: Any, phase: str) -> None:
        ledger = self.ledger
        self._layer = next((self._layers[n] for n in op.input_arg_names if n in self._layers), self._layer)
        ledger.advance(phase, self._layer)
        is_half = bool(self._precision) and phase != UPDATE and self._runs_in_half(op)
        described = (op.type, _slots(op.input_names, op.input), _slots(op.output_names, op.output))
        unread = core.infer_no_need_buffer_slots(*described, {})
        for slot, names in described[1].items():
            for name in names if slot not in unread else ():
                needs_cast = phase != UPDATE and self._differs(op, slot, name, is_half)
                self._use(name, phase, is_half if needs_cast else None)
        cast_back = []
        for slot, names in described[2].items():
            for name in names:
                if GRADIENT not in name:
                    self._is_half[name] = is_half and _may_be_halved(op, slot)
                elif phase == BACKWARD and self._differs(op, slot.removesuffix(GRADIENT), name, is_half):
                    cast_back.append((name, self._allocate(self._size(name, is_half))))
                    continue
                self._write(name)
        if cast_back:
            ledger.advance(phase, self._layer)
        for name, made in cast_back:
            made.died = ledger.now
            self._write(name)
        if (
            op.has_attr("sub_block")
            and phase != UPDATE
            and any(self._size(n) > 8 for n in op.input_arg_names)
        ):
            ledger.notes.append(f"What is made and freed inside `{op.type}` blocks is left out.")

    def _runs_in_half(self, op: Any) -> bool:
        if gradients := [name for name in op.input_arg_names if GRADIENT in name]:
            return any(self._is_half.get(primal_of(name), False) for name in gradients)
        if op.type in self._always_half:
            return True
        written = [self._is_half[name] for name in op.input_arg_names if name in self._is_half]
        follows = op.type in self._follow and op.type != "cast" and bool(op.input_arg_names)
        return follows and (not written or written[-1])

    def _differs(self, op: Any, slot: str, name: str, is_half: bool) -> bool:
        """Whether the operation needs the variable in the other precision."""
        if not (self._precision and name in self._shapes and _may_be_halved(op, slot)) or op.type == "cast":
            return False
        return (
            self._variables[name].dtype == _FLOAT32 and self._is_half.get(primal_of(name), False) != is_half
        )

    def _use(self, name: str, phase: str, cast_to_half: bool | None) -> None:
        blocks = [self._blocks.get(name)]
        if cast_to_half is not None and name in self._casts:
            blocks = [self._casts[name]]
        elif cast_to_half is not None:
            self._casts[name] = self._allocate(self._size(name, cast_to_half))
            blocks.append(self._casts[name])
        for block in filter(None, blocks):
            block.died = max(block.died, self.ledger.now)
            if phase == FORWARD:
                block.last_forward_read = self.ledger.now

    def _write(self, name: str) -> None:
        if name not in self._blocks:
            self._blocks[name] = self._allocate(self._size(name))
            self._blocks[name].variable = name
        self._blocks[name].died = max(self._blocks[name].died, self.ledger.now)

    def _allocate(self, size: int) -> Block:
        block = self.ledger.allocate(size)
        block.died = self.ledger.now
        return block

    def _size(self, name: str, is_half: bool | None = None) -> int:
        if name not in self._shapes:
            return 0
        dtype = self._variables[name].dtype
        is_half = self._is_half.get(primal_of(name), False) if is_half is None else is_half
        return math.prod(self._shapes[name]) * (
            2 if is_half and dtype == _FLOAT32 else int(core.size_of_dtype(dtype))
        )


def _slots(slots: list[str], names_in: Any) -> dict[str, list[str]]:
    return {slot: names_in(slot) for slot in slots}


def _may_be_halved(op: Any, slot: str) -> bool:
    return op.type.removesuffix("_grad") not in _NORMS or slot in ("X", "Y")
