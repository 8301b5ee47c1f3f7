"""The memory of a static program, as the executor runs it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import paddle
from paddle.base.libpaddle import pir

from headrace.device.backend import Workload
from headrace.device.predict.ledger import Ledger
from headrace.device.predict.timeline import (
    BACKWARD,
    BATCH,
    EVALUATION,
    FORWARD,
    OUTSIDE_LAYERS,
    UPDATE,
    Kind,
)
from headrace.paddle.device.liveness import Walk
from headrace.paddle.device.operations import inputs_of, is_tensor, name_of
from headrace.paddle.device.shapes import Shapes

_SOURCES = ("data", "feed", "parameter", "constant")


def declared_batch_size(program: Any) -> int:
    if (size := _fixed_batch_size(_inputs(_as_pir(program)))) is None:
        raise TypeError("the program leaves its batch size open: give it, as in plan(program, batch=16)")
    return size


def trace_program(workload: Workload, size: int) -> Ledger:
    program = _as_pir(workload.model)
    ops, inputs = program.global_block().ops, _inputs(program)
    backward = [index for index, op in enumerate(ops) if name_of(op).endswith("_grad")]
    trains = workload.training and bool(backward)
    owners = dict(_optimizer_state(ops))
    shapes, ledger = Shapes(program, size), Ledger()
    walk, layer = Walk(ledger, shapes, workload.precision), OUTSIDE_LAYERS
    ledger.advance(FORWARD if trains else EVALUATION, BATCH)
    for index, op in enumerate(ops if trains or not backward else ops[: backward[0]]):
        if name_of(op) not in _SOURCES:
            layer = next(filter(None, map(_layer_of, op.operands_source())), layer)
            if trains:
                walk.run(
                    op,
                    FORWARD if index < backward[0] else BACKWARD if index <= backward[-1] else UPDATE,
                    layer,
                )
            else:
                walk.run(op, EVALUATION, layer)
            continue
        value = op.result(0)
        if _is_input(op):
            block = ledger.keep(walk.size_of(value), BATCH, Kind.ACTIVATIONS)
        elif _is_shape_only(op):
            continue
        elif value.hash() in owners:
            block = ledger.keep(walk.size_of(value) if trains else 0, owners[value.hash()], Kind.OPTIMIZER)
        else:
            block = ledger.keep(walk.size_of(value), _layer_of(value) or OUTSIDE_LAYERS, Kind.PARAMETERS)
        walk.provide(value, block)
    _find_gradients(ledger)
    if fixed := _fixed_batch_size(inputs):
        _scale(ledger, size / fixed)
    if workload.training and not trains:
        ledger.notes.append("The program has no backward pass, so this is the plan of an evaluation.")
    if any(name_of(op) == "rnn" for op in ops):
        ledger.notes.append("Left out: what recurrent layers keep, which can be several times their output.")
    if shapes.unknown:
        ledger.notes.append(
            f"Left out: what `{shapes.unknown[0]}` returns and what follows from it, of unknown size."
        )
    return ledger


def _find_gradients(ledger: Ledger) -> None:
    """They are what the backward pass leaves for the update."""
    for block in ledger.blocks:
        lifetime = ledger.moments[block.born].phase, ledger.moments[min(block.died, ledger.now)].phase
        if block.kind is None and lifetime == (BACKWARD, UPDATE):
            block.kind = Kind.GRADIENTS


def _scale(ledger: Ledger, factor: float) -> None:
    ledger.notes.append(
        "The program's batch size is fixed. For other sizes, activations are scaled in proportion."
    )
    for block, kind in zip(ledger.blocks, ledger.kinds(), strict=True):
        if kind in (Kind.ACTIVATIONS, Kind.TEMPORARIES) and ledger.moments[block.born].phase != UPDATE:
            block.size = round(block.size * factor)


def _as_pir(program: Any) -> Any:
    return program if isinstance(program, pir.Program) else paddle.pir.translate_to_pir(program.desc)


def _is_input(op: Any) -> bool:
    is_fed = name_of(op) in ("data", "feed") and is_tensor(op.result(0)) and not op.result(0).persistable
    return is_fed and not _is_shape_only(op)


def _is_shape_only(op: Any) -> bool:
    """Translation from the old IR makes up an input for each shape that a gradient must be given back."""
    users = op.result(0).all_used_ops()
    return bool(users) and all(name_of(user).endswith("_grad") for user in users)


def _inputs(program: Any) -> list[list[int]]:
    shapes = {
        op.str_attr("name"): list(op.result(0).shape) for op in program.global_block().ops if _is_input(op)
    }
    if not shapes:
        raise ValueError("the program has no inputs: plan needs the main program, not the startup program")
    for name, shape in shapes.items():
        if -1 in shape[1:]:
            raise ValueError(
                f"input {name!r} has shape {shape}, but only the batch size may be open: "
                "for the plan, declare the other axes at their largest"
            )
    return [shape for shape in shapes.values() if shape]


def _fixed_batch_size(inputs: list[list[int]]) -> int | None:
    """That of the largest input, unless one leaves it open."""
    if any(shape[0] == -1 for shape in inputs):
        return None
    return max(inputs, key=math.prod, default=[1])[0]


def _optimizer_state(ops: list[Any]) -> Iterator[tuple[int, str]]:
    """Each value that an update keeps beside its parameter, with that parameter's layer."""
    for fields in map(inputs_of, ops):
        if {"param", "grad"} <= fields.keys():
            for name, value in fields.items():
                if name not in ("param", "grad", "learning_rate") and value.initialized():
                    yield value.hash(), _layer_of(fields["param"]) or OUTSIDE_LAYERS


def _layer_of(value: Any) -> str:
    """Parameters are named after their layers: conv2d_3.w_0."""
    source = value.get_defining_op() if value.initialized() else None
    if source is None or name_of(source) != "parameter":
        return ""
    return str(source.str_attr("parameter_name")).partition(".")[0]
