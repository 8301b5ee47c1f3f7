"""Changes that would make a step need less, each with the peak that it alone would give."""

from __future__ import annotations

from collections.abc import Iterator

from headrace.core.errors import printable
from headrace.core.sizes import format_size
from headrace.device.backend import is_program
from headrace.device.predictor import Predictor, largest_fitting
from headrace.device.recompute import recomputed
from headrace.device.report import Remedy
from headrace.device.timeline import BATCH, FORWARD, Timeline

# The change, its peak if there is one, and how to make it.
_Found = Iterator[tuple[str, int | None, str]]


def remedies(
    step: Predictor, size: int, room: int, evaluation: Predictor | None, evaluation_size: int | None
) -> list[Remedy]:
    found = [*_micro_batches(step, size, room), *_mixed_precision(step, size)]
    if step.timeline(size).peak_in(FORWARD):
        tested = evaluation or step.varied(size, training=False, optimizer=None)
        found += [*_recomputation(step, size), *_evaluation(step, size, tested, evaluation_size or size)]
    return [Remedy(change, peak, peak is not None and peak <= room, how) for change, peak, how in found]


def _micro_batches(step: Predictor, size: int, room: int) -> _Found:
    whole = step.timeline(size)

    def in_pieces(piece: int) -> Timeline:
        return step.timeline(piece).accumulating(whole.layers.get(BATCH, 0) * (size - piece) // size)

    if whole.peak > room and size > 1:
        largest = max(1, largest_fitting(in_pieces, room, max(1, size * room // whole.peak), size - 1))
        count = -(-size // largest)
        piece = -(-size // count)
        is_static = is_program(step.workload.model)
        how = f"add up {count} runs' gradients" if is_static else f"hr.device.Step(micro_batch={piece})"
        yield f"micro-batches of {piece}", in_pieces(piece).peak, how


def _mixed_precision(step: Predictor, size: int) -> _Found:
    if step.workload.precision is not None:
        return
    try:
        peak = step.varied(size, precision="bfloat16").timeline(size).peak
    except Exception as error:
        yield "mixed precision", None, printable(f"fails: {error}".partition("\n")[0][:100])
        return
    if peak >= step.timeline(size).peak:
        yield "mixed precision", peak, "saves nothing here, or is in use already"
    elif is_program(step.workload.model):
        yield "mixed precision", peak, "paddle.static.amp"
    else:
        yield "mixed precision", peak, 'precision="bfloat16" or "float16"'


def _recomputation(step: Predictor, size: int) -> _Found:
    if size not in step.ledgers:
        yield "recomputation", None, "cannot be estimated without a trace"
        return
    ledger, blocks = recomputed(step.ledgers[size])
    if (peak := ledger.timeline().peak) < step.timeline(size).peak:
        more = f" and {len(blocks) - 3} more" if len(blocks) > 3 else ""
        yield "recomputation", peak, f"checkpoint {', '.join(blocks[:3])}{more}"
    else:
        yield "recomputation", step.timeline(size).peak, "saves nothing here"


def _evaluation(step: Predictor, size: int, tested: Predictor, tested_size: int) -> _Found:
    peak = tested.timeline(tested_size).within(step.timeline(size)).peak
    way = "a program cloned for test" if is_program(step.workload.model) else "Step.evaluate"
    with_gradients = format_size(step.timeline(tested_size).peak_in(FORWARD))
    yield "evaluation without gradients", peak, f"{way}; {with_gradients} with them"
