"""The shape of every variable in a program of the old IR, inferred anew from its inputs' whole shapes."""

from __future__ import annotations

import contextlib
import math
from typing import Any

from paddle.base import core
from paddle.base.framework import Operator

from headrace.paddle.device.shapes import DATA_DEPENDENT, Shape, reshaped

GRADIENT = "@GRAD"
_EMPTY = {"XShape", "ReserveSpace"}


def primal_of(name: str) -> str:
    """The variable whose gradient this is, or itself."""
    return name.partition(GRADIENT)[0]


def shapes_in(program: Any, fed: dict[str, Shape], size: int) -> tuple[dict[str, Shape], list[str]]:
    """The dense variables' shapes, and the operations whose results stay open."""
    copy = core.ProgramDesc(program.desc)
    block = copy.block(0)
    dense = {v.name(): v for v in block.all_vars() if v.type() == core.VarDesc.VarType.DENSE_TENSOR}
    for name, shape in fed.items():
        dense[name].set_shape(shape)
    unknown, empty = [], set()
    for op in map(block.op, range(block.op_size())):
        kind = op.type()
        read = [dense[name].shape() for name in op.input_arg_names() if name in dense and name not in empty]
        if not (kind.endswith("_grad") or kind in Operator.OP_WITHOUT_KERNEL_SET):
            with contextlib.suppress(ValueError, RuntimeError):  # the declared shapes are then filled in
                op.infer_shape(block)
        for slot in op.output_names():
            for name in (name for name in op.output(slot) if name in dense):
                shape = dense[name].shape()
                if slot in _EMPTY:
                    empty.add(name)
                elif GRADIENT in name and primal_of(name) in dense:
                    dense[name].set_shape(dense[primal_of(name)].shape())
                elif -1 in shape and (filled := _filled(op, shape, read, size, dense)):
                    dense[name].set_shape(filled)
                elif -1 in shape:
                    unknown.append(kind)
    shapes = {name: variable.shape() for name, variable in dense.items() if name not in empty}
    return {name: shape for name, shape in shapes.items() if min(shape, default=0) >= 0}, unknown


def _filled(op: Any, shape: Shape, read: list[Shape], size: int, dense: dict[str, Any]) -> Shape | None:
    """For a shape that is computed at run time."""
    if any(word in op.type() for word in (*DATA_DEPENDENT, "where_index")) or any(-1 in s for s in read):
        return None
    if op.type().startswith("reshape"):
        return reshaped(shape, math.prod(dense[op.input("X")[0]].shape()), size)
    return None if -1 in shape[1:] else [size, *shape[1:]]
