"""The memory of a static program, as the executor runs it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from paddle.base.libpaddle import pir

from headrace.device.backend import Workload
from headrace.device.predict.ledger import Ledger
from headrace.device.predict.timeline import BACKWARD, UPDATE, Kind
from headrace.paddle.device import new_ir, old_ir
from headrace.paddle.device.shapes import Shape

# Only loss scaling uses these.
_OF_MIXED_PRECISION = {"check_finite_and_unscale", "update_loss_scaling"}


def is_of_old_ir(program: Any) -> bool:
    return not isinstance(program, pir.Program)


def trains(program: Any) -> bool:
    return any(name.endswith("_grad") for name in _ir(program).operations(program))


def declared_precision(program: Any) -> str | None:
    """Without a GPU, Paddle's mixed precision leaves the program in float32, and adds only loss scaling."""
    return "float16" if _OF_MIXED_PRECISION & set(_ir(program).operations(program)) else None


def batch_size_of(program: Any, feed: Mapping[str, Shape]) -> int:
    """That of the largest input. If some leave it open, it is theirs in the feed."""
    inputs = _inputs(program, feed)
    if (size := _fixed_batch_size(inputs)) is not None:
        return size
    fed = [feed[name] for name, shape in inputs.items() if shape[:1] == [-1] and feed.get(name)]
    if not fed:
        raise TypeError("the program leaves its batch size open: give it, as in plan(program, batch=16)")
    return max(fed, key=math.prod)[0]


def trace_program(workload: Workload, size: int) -> Ledger:
    program, feed = workload.model, workload.feed
    inputs = _inputs(program, feed)
    fixed, shapes, notes = _fixed_batch_size(inputs), {}, []
    for name, declared in inputs.items():
        shapes[name] = shape = list(declared)
        if len(fed := feed.get(name, ())) == len(shape):
            shape[1:] = [own if own >= 0 else given for own, given in zip(shape[1:], fed[1:], strict=True)]
            if math.prod(fed[1:]) > math.prod(shape[1:]):
                shape[1:] = fed[1:]
            if shape[1:] != fed[1:]:
                notes.append(f"Input {name!r} is planned as declared, {shape[1:]}. It was fed {fed[1:]}.")
            elif shape[1:] != declared[1:]:
                notes.append(f"Input {name!r} is planned as it was fed, {fed[1:]}. Larger ones need more.")
        if shape[:1] == [-1]:  # there may be several rows for each sample
            shape[0] = -(-fed[0] * size // batch_size_of(program, feed)) if fed else size
        if -1 in shape:
            raise ValueError(
                f"input {name!r} has shape {declared}, but only the batch size may be open: "
                "for the plan, declare the other axes at their largest, or give a feed"
            )
    is_training = workload.training and trains(program)
    ledger: Ledger = _ir(program).trace(program, shapes, fixed or size, workload.precision, is_training)
    ledger.notes += notes
    _find_gradients(ledger)
    if fixed:
        _scale(ledger, size / fixed)
    if workload.training and not is_training:
        ledger.notes.append("The program has no backward pass, so this is the plan of an evaluation.")
    if "rnn" in _ir(program).operations(program):
        ledger.notes.append("Left out: what recurrent layers keep, which can be several times their output.")
    return ledger


def _ir(program: Any) -> Any:
    """Paddle translates the old IR to the new, but not all of it."""
    return old_ir if is_of_old_ir(program) else new_ir


def _inputs(program: Any, feed: Mapping[str, Shape]) -> dict[str, Shape]:
    if not (inputs := _ir(program).inputs(program, feed)):
        raise ValueError("the program has no inputs: plan needs the main program, not the startup program")
    return dict(inputs)


def _fixed_batch_size(inputs: dict[str, Shape]) -> int | None:
    """That of the largest input, unless one leaves it open."""
    shapes = [shape for shape in inputs.values() if shape]
    if any(shape[0] == -1 for shape in shapes):
        return None
    return max(shapes, key=math.prod, default=[1])[0]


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
