"""Changes that would make a step need less, each with the peak that it alone would give."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, cast

from headrace.core.errors import printable
from headrace.core.sizes import format_size
from headrace.device.backend import NO_AUTOCAST, backend_for, is_program
from headrace.device.predict.predictor import Predictor, largest_fitting
from headrace.device.predict.recompute import checkpointed, recomputed
from headrace.device.predict.report import Remedy
from headrace.device.predict.timeline import BATCH, FORWARD, Kind, Timeline

_AUTOCAST = 'precision="bfloat16" or "float16"'
_DECORATE = "optimizer = paddle.static.amp.decorate(optimizer)"
_AUTO_CAST = 'build the loss under paddle.amp.auto_cast(dtype="bfloat16")'
# Or the executor recomputes everything as early as it can, which saves nothing.
_IN_ORDER = 'paddle.set_flags({"FLAGS_new_executor_sequential_run": True})'
_INCUBATE = "paddle.incubate.optimizer"
# The change, its peak if there is one, and how to make it.
_Found = Iterator[tuple[str, int | None, str]]
# The step, and the evaluation if there is one, each with its batch size.
_Parts = list[tuple[Predictor, int]]


def remedies(
    step: Predictor, size: int, room: int, evaluation: Predictor | None, evaluation_size: int | None
) -> list[Remedy]:
    """Each peak covers the plan's evaluation too, if it has one."""
    tested_size = evaluation_size or size
    parts = [(step, size)] + ([(evaluation, tested_size)] if evaluation else [])
    trains = step.timeline(size).peak_in(FORWARD) > 0
    if is_program(step.workload.model):
        found = list(_for_program(parts, room, trains))
    else:
        found = [*_micro_batches(parts, room), *_mixed_precision(parts, "bfloat16", _AUTOCAST)]
        if trains:
            found += [*_recomputation(parts), *_evaluation(step, size, evaluation, tested_size)]
    return [Remedy(change, peak, peak is not None and peak <= room, how) for change, peak, how in found]


def _for_program(parts: _Parts, room: int, trains: bool) -> _Found:
    """Paddle's optimisers that merge gradients and recompute take only programs of the old IR."""
    (step, size), backend = parts[0], backend_for(parts[0][0].workload.model)
    is_old = cast(Any, backend).is_of_old_ir(step.workload.model)

    def at(smaller: int) -> Timeline:
        return _together(*(part.timeline(smaller) for part, _ in parts))

    def merging(piece: int) -> Timeline:
        return at(piece).beside(Kind.OPTIMIZER, int(step.timeline(piece).levels[:, Kind.GRADIENTS].max()))

    if _peak(parts) > room and size > 1:
        smaller = max(1, largest_fitting(at, room, size - 1, size - 1))
        yield f"batch size {smaller}", at(smaller).peak, "feed smaller batches"
        if is_old and trains:
            largest = largest_fitting(merging, room, smaller, smaller)
            piece = max(n for n in range(1, max(1, largest) + 1) if size % n == 0)
            merge = f"optimizer = {_INCUBATE}.GradientMergeOptimizer(optimizer, k_steps={size // piece})"
            merge += f"\n# schedules now count batches, not updates: multiply their steps by {size // piece}"
            if merging(piece).peak < _peak(parts):
                yield f"{size // piece} batches of {piece} an update", merging(piece).peak, merge
    if trains:
        yield from _mixed_precision(parts, *(("float16", _DECORATE) if is_old else ("bfloat16", _AUTO_CAST)))
    if is_old and trains:
        ledger, names = checkpointed(step.ledger(size))
        peak = _together(ledger.timeline(), *(part.timeline(count) for part, count in parts[1:])).peak
        how = f"optimizer = {_INCUBATE}.RecomputeOptimizer(optimizer)\noptimizer._set_checkpoints({names})"
        if peak < _peak(parts):
            yield "recomputation", peak, f"{how}\n{_IN_ORDER}"


def _together(step: Timeline, evaluation: Timeline | None = None) -> Timeline:
    return step if evaluation is None else step.then(evaluation.within(step))


def _peak(parts: _Parts) -> int:
    return _together(*(part.timeline(size) for part, size in parts)).peak


def _micro_batches(parts: _Parts, room: int) -> _Found:
    def in_pieces(piece: int) -> Timeline:
        return _together(*(_in_pieces(part, size, piece) for part, size in parts))

    peak, size = _peak(parts), max(size for _, size in parts)
    if peak > room and size > 1:
        largest = max(1, largest_fitting(in_pieces, room, max(1, size * room // peak), size - 1))
        count = -(-size // largest)
        piece = -(-size // count)
        yield f"micro-batches of {piece}", in_pieces(piece).peak, f"hr.device.Step(micro_batch={piece})"


def _in_pieces(step: Predictor, size: int, piece: int) -> Timeline:
    whole = step.timeline(size)
    if piece >= size:
        return whole
    return step.timeline(piece).accumulating(whole.layers.get(BATCH, 0) * (size - piece) // size)


def _mixed_precision(parts: _Parts, precision: str, how: str) -> _Found:
    workload = parts[0][0].workload
    if workload.precision is not None:
        return
    try:
        mixed = _together(*(part.varied(size, precision=precision).timeline(size) for part, size in parts))
    except Exception as error:
        yield "mixed precision", None, _failure(error)
        return
    if NO_AUTOCAST in mixed.notes:
        yield "mixed precision", None, "cannot be estimated without a trace or a GPU"
    elif mixed.peak >= _peak(parts):
        yield "mixed precision", mixed.peak, "saves nothing here, or is in use already"
    else:
        yield "mixed precision", mixed.peak, how


def _recomputation(parts: _Parts) -> _Found:
    (step, size), *evaluation = parts
    if size not in step.ledgers:
        yield "recomputation", None, "cannot be estimated without a trace"
        return
    ledger, blocks = recomputed(step.ledgers[size])
    peak = _together(ledger.timeline(), *(part.timeline(count) for part, count in evaluation)).peak
    if peak < _peak(parts):
        more = f" and {len(blocks) - 3} more" if len(blocks) > 3 else ""
        yield "recomputation", peak, f"checkpoint {', '.join(blocks[:3])}{more}"
    else:
        yield "recomputation", _peak(parts), "saves nothing here"


def _evaluation(step: Predictor, size: int, tested: Predictor | None, tested_size: int) -> _Found:
    try:
        tested = tested or step.varied(size, training=False, optimizer=None)
    except Exception as error:  # many detectors give no loss in evaluation mode
        yield "evaluation without gradients", None, _failure(error)
        return
    peak = tested.timeline(tested_size).within(step.timeline(size)).peak
    with_gradients = format_size(step.timeline(tested_size).peak_in(FORWARD))
    yield "evaluation without gradients", peak, f"Step.evaluate; {with_gradients} with them"


def _failure(error: Exception) -> str:
    return printable(f"fails: {error}".partition("\n")[0][:100])
