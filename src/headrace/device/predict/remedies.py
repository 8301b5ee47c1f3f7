"""Changes that would make a step need less, each with the peak that it alone would give."""

from __future__ import annotations

from collections.abc import Iterator

from headrace.core.errors import printable
from headrace.core.sizes import format_size
from headrace.device.backend import NO_AUTOCAST, is_program
from headrace.device.predict.predictor import Predictor, largest_fitting
from headrace.device.predict.recompute import recomputed
from headrace.device.predict.report import Remedy
from headrace.device.predict.timeline import BATCH, FORWARD, Timeline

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
    found = [*_micro_batches(parts, room), *_mixed_precision(parts)]
    if step.timeline(size).peak_in(FORWARD):
        found += [*_recomputation(parts), *_evaluation(step, size, evaluation, tested_size)]
    return [Remedy(change, peak, peak is not None and peak <= room, how) for change, peak, how in found]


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
        is_static = is_program(parts[0][0].workload.model)
        how = f"add up {count} runs' gradients" if is_static else f"hr.device.Step(micro_batch={piece})"
        yield f"micro-batches of {piece}", in_pieces(piece).peak, how


def _in_pieces(step: Predictor, size: int, piece: int) -> Timeline:
    whole = step.timeline(size)
    if piece >= size:
        return whole
    return step.timeline(piece).accumulating(whole.layers.get(BATCH, 0) * (size - piece) // size)


def _mixed_precision(parts: _Parts) -> _Found:
    workload = parts[0][0].workload
    if workload.precision is not None:
        return
    try:
        mixed = _together(*(part.varied(size, precision="bfloat16").timeline(size) for part, size in parts))
    except Exception as error:
        yield "mixed precision", None, _failure(error)
        return
    if NO_AUTOCAST in mixed.notes:
        yield "mixed precision", None, "cannot be estimated without a trace or a GPU"
    elif mixed.peak >= _peak(parts):
        yield "mixed precision", mixed.peak, "saves nothing here, or is in use already"
    elif is_program(workload.model):
        yield "mixed precision", mixed.peak, "paddle.static.amp"
    else:
        yield "mixed precision", mixed.peak, 'precision="bfloat16" or "float16"'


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
    way = "a program cloned for test" if is_program(step.workload.model) else "Step.evaluate"
    with_gradients = format_size(step.timeline(tested_size).peak_in(FORWARD))
    yield "evaluation without gradients", peak, f"{way}; {with_gradients} with them"


def _failure(error: Exception) -> str:
    return printable(f"fails: {error}".partition("\n")[0][:100])
