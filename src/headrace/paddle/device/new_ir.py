"""Walks a static program of the new IR (PIR)."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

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
from headrace.paddle.device.shapes import Shape, Shapes, left_out

_SOURCES = ("data", "feed", "parameter", "constant")


def operations(program: Any) -> list[str]:
    return [name_of(op) for op in program.global_block().ops]


def inputs(program: Any, fed: Collection[str]) -> dict[str, Shape]:
    return {
        op.str_attr("name"): list(op.result(0).shape) for op in program.global_block().ops if _is_input(op)
    }


def trace(program: Any, fed: dict[str, Shape], size: int, precision: str | None, trains: bool) -> Ledger:
    ops = program.global_block().ops
    backward = [index for index, op in enumerate(ops) if name_of(op).endswith("_grad")]
    owners = dict(_optimizer_state(ops))
    shapes, ledger = Shapes(program, size, fed), Ledger()
    walk, layer = Walk(ledger, shapes, precision), OUTSIDE_LAYERS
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
        elif value.hash() in owners:
            block = ledger.keep(walk.size_of(value) if trains else 0, owners[value.hash()], Kind.OPTIMIZER)
        else:
            block = ledger.keep(walk.size_of(value), _layer_of(value) or OUTSIDE_LAYERS, Kind.PARAMETERS)
        walk.provide(value, block)
    ledger.notes += map(left_out, shapes.unknown[:1])
    return ledger


def _is_input(op: Any) -> bool:
    return name_of(op) in ("data", "feed") and is_tensor(op.result(0)) and not op.result(0).persistable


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
