"""What a step would need if blocks of layers kept only their inputs, and ran again in the backward pass."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from dataclasses import replace

from headrace.device.predict.ledger import Block, Ledger
from headrace.device.predict.timeline import BATCH, OUTSIDE_LAYERS, Kind

# A recomputed block holds all its activations at once, so none may have more than this share of them.
_LARGEST_SHARE = 0.3
_GRADIENT = "@GRAD"


def recomputed(ledger: Ledger) -> tuple[Ledger, list[str]]:
    """The ledger with recomputation, and the names of the blocks that are recomputed."""
    saved = _saved(ledger)
    return _without(ledger, saved, _spans_of_modules(ledger, saved) or _spans_of_equal_length(ledger), {})


def checkpointed(ledger: Ledger) -> tuple[Ledger, list[str]]:
    """The same for a program, which recomputes up to each of some variables. The names are theirs."""
    saved = _saved(ledger)
    count = max(2, math.isqrt(len({block.layer for block in saved})))
    share = sum(block.size for block in saved) / count
    # A layer's result is the last that it writes and that a later layer reads.
    results = {
        block.layer: block
        for block in ledger.blocks
        if block.variable and block.born < block.last_forward_read
        if ledger.moments[block.last_forward_read].layer != block.layer
    }
    spans, start = [], 0
    for result in sorted(results.values(), key=lambda block: block.born):
        if sum(block.size for block in saved if start <= block.born <= result.born) >= share:
            spans.append((str(result.variable), start, result.born))
            start = result.born + 1
    # A run is made again as soon as its result has a gradient, and so while that result is still held.
    born = {block.variable: block.born for block in ledger.blocks}
    due = {name: born[name + _GRADIENT] + 1 for name, _, _ in spans if name + _GRADIENT in born}
    return _without(ledger, saved, spans, due)


def _saved(ledger: Ledger) -> list[Block]:
    kinds = zip(ledger.blocks, ledger.kinds(), strict=True)
    return [block for block, kind in kinds if kind is Kind.ACTIVATIONS and block.layer != BATCH]


def _without(
    ledger: Ledger, saved: list[Block], spans: list[tuple[str, int, int]], due: dict[str, int]
) -> tuple[Ledger, list[str]]:
    """A span is made again when it is `due`, or else when the first of its blocks is needed."""
    shortened: dict[Block, list[Block]] = {}
    names = []
    for name, start, end in spans:
        # What later layers read is the block's result, and stays.
        inner = [block for block in saved if start <= block.born <= end and block.last_forward_read <= end]
        if inner:
            names.append(name)
            again = min(ledger.now, due.get(name, ledger.now), *(block.died for block in inner))
            for block in inner:
                shortened[block] = [
                    replace(block, died=max(block.born, block.last_forward_read)),
                    replace(block, born=again, kind=Kind.ACTIVATIONS),
                ]
    blocks = [piece for block in ledger.blocks for piece in shortened.get(block, [block])]
    return replace(ledger, blocks=blocks), list(dict.fromkeys(names))


def _spans_of_modules(ledger: Ledger, saved: list[Block]) -> list[tuple[str, int, int]]:
    """The outermost modules that are small enough and have layers inside, each with its moments."""
    held: Counter[str] = Counter()
    for block in saved:
        held.update(dict.fromkeys(_parents(block.layer), block.size))
    most = _LARGEST_SHARE * sum(block.size for block in saved)

    def module_at(index: int) -> str:
        layer = ledger.moments[index].layer
        return next((name for name in [*_parents(layer), layer] if 0 < held[name] <= most), "")

    spans = []
    for name, run in itertools.groupby(range(ledger.end_of_forward + 1), module_at):
        if name:
            indices = list(run)
            spans.append((name, indices[0], indices[-1]))
    return spans


def _spans_of_equal_length(ledger: Ledger) -> list[tuple[str, int, int]]:
    """For a flat model: about as many runs as each has layers."""
    ranges: dict[str, list[int]] = {}
    for index, moment in enumerate(ledger.moments[: ledger.end_of_forward + 1]):
        if moment.layer not in (BATCH, OUTSIDE_LAYERS):
            ranges.setdefault(moment.layer, []).append(index)
    layers = list(ranges)
    length = max(2, math.isqrt(len(layers)))
    runs = [layers[start : start + length] for start in range(0, len(layers) - 1, length)]
    ends = [*(ranges[run[0]][0] - 1 for run in runs[1:]), *(ranges[run[-1]][-1] for run in runs[-1:])]
    return [(f"{run[0]} to {run[-1]}", ranges[run[0]][0], end) for run, end in zip(runs, ends, strict=True)]


def _parents(layer: str) -> list[str]:
    parts = layer.split(".")
    return [".".join(parts[:length]) for length in range(1, len(parts))]
