"""The shape of every tensor in a PIR program, with the axes that it leaves open (-1) filled in.

Paddle's own symbolic inference logs warnings about batch norms, and gives Python its results only as text.
"""

from __future__ import annotations

import math
from typing import Any

from headrace.paddle.device.operations import inputs_of, is_tensor, name_of, output_name, tensors_read_by

Shape = list[int]

# Outputs that hold nothing, or only what a GPU kernel chooses to put there.
_EMPTY = {"reserve_space", "xshape"}
_SAME_ELEMENTS = {"reshape", "flatten", "squeeze", "unsqueeze"}
DATA_DEPENDENT = ("nonzero", "masked_select", "unique", "nms", "proposals", "bincount", "ctc_align")


class Shapes:
    """Without a batch size nothing is guessed. `unknown` names the operations whose results stay open."""

    def __init__(self, program: Any, batch_size: int | None, fed: dict[str, Shape] | None = None) -> None:
        self.unknown: list[str] = []
        self._batch_size, self._fed = batch_size, fed or {}
        self._shapes: dict[int, Shape] = {}
        for op in program.global_block().ops:
            for position, value in enumerate(op.results()):
                if is_tensor(value):
                    shape = list(value.shape)
                    if (filled := self._fill(op, position, shape) if -1 in shape else shape) is None:
                        self.unknown.append(name_of(op))
                    else:
                        self._shapes[value.hash()] = filled

    def elements(self, value: Any) -> int:
        return math.prod(self._shapes.get(value.hash(), [0]))

    def _fill(self, op: Any, position: int, declared: Shape) -> Shape | None:
        name, output = name_of(op), output_name(op, position)
        if name in ("data", "feed") and op.str_attr("name") in self._fed:
            return self._fed[op.str_attr("name")]
        if output in _EMPTY:
            return [0]
        if name.removesuffix("_grad") in _SAME_ELEMENTS and name.endswith("_grad"):
            gradient = self._shapes.get(inputs_of(op)["out_grad"].hash())
            if gradient is not None and declared.count(-1) == 1:
                return reshaped(declared, math.prod(gradient), self._batch_size)
        primal = inputs_of(op).get(output.removesuffix("_grad"))
        if output.endswith("_grad") and primal is not None and is_tensor(primal):
            return self._shapes.get(primal.hash())
        read = tensors_read_by(op)
        if any(word in name for word in DATA_DEPENDENT) or any(v.hash() not in self._shapes for v in read):
            return None
        shapes = [self._shapes[value.hash()] for value in read]
        if name in _SAME_ELEMENTS:
            return reshaped(declared, math.prod(shapes[0]), self._batch_size)
        if name == "transpose":
            return [shapes[0][axis] for axis in op.attrs()["perm"]]
        if name == "concat":
            return _concatenated(op, shapes[:-1])
        relatives = [(list(v.shape), shape) for v, shape in zip(read, shapes, strict=True) if -1 in v.shape]
        if not relatives:  # an input, or made from a shape that is only known at run time
            if self._batch_size is None or declared.count(-1) > 1:
                return None
            return [self._batch_size if length == -1 else length for length in declared]
        # The open axes are those of the most similar input, in order.
        theirs, filled = max(
            relatives, key=lambda r: (r[0] == declared, len(r[0]) == len(declared), math.prod(r[1]))
        )
        lengths = [length for was, length in zip(theirs, filled, strict=True) if was == -1]
        if len(lengths) < declared.count(-1):
            return None
        return [lengths.pop(0) if length == -1 else length for length in declared]


def left_out(operation: str) -> str:
    return f"Left out: what `{operation}` returns and what follows from it, of unknown size."


def reshaped(declared: Shape, elements: int, batch_size: int | None) -> Shape | None:
    shape = list(declared)
    if shape.count(-1) == 2 and batch_size:
        shape[shape.index(-1)] = batch_size
    if shape.count(-1) > 1:
        return None
    shape[shape.index(-1)] = elements // max(1, -math.prod(shape))
    return shape


def _concatenated(op: Any, shapes: list[Shape]) -> Shape | None:
    axis = op.operand_source(1).get_defining_op().attrs().get("value")
    if axis is None:
        return None
    shape = list(shapes[0])
    shape[int(axis)] = sum(part[int(axis)] for part in shapes)
    return shape
