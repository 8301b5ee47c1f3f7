"""`Load.run_many`, for ops that only crop, resize and flip to one size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core.keys import derive
from headrace.core.protocols import LATER, Group
from headrace.core.sizes import MiB
from headrace.io import watching
from headrace.vision import native
from headrace.vision.decode.index_store import Indexes
from headrace.vision.ops.basic import FLIP, RESIZE_SHORT_SIDE, NativeOp, Op
from headrace.vision.render.kernels.types import Levels

_PARTS = "read", "index", "decode", "transform"
# A decoded window seldom has more pixels than this for each of the result's.
_SOURCE_PIXELS = 16
_LARGEST_FILE = 16 * MiB


class NativeLoad:
    def __init__(
        self, ops: tuple[NativeOp, ...], levels: Levels | None, max_pixels: int, full_decode: bool
    ) -> None:
        self._settings = ops, levels, max_pixels, full_decode
        height, width = next(op.size for op in reversed(ops) if op.kind < FLIP)
        self._row = ((3, height, width), np.float32) if levels else ((height, width, 3), np.uint8)
        self._window_bytes = 3 * _SOURCE_PIXELS * height * width
        # The largest of late. A file that does not fit the scratch is left to the Python path.
        self._file_bytes = 0

    @classmethod
    def of(
        cls, ops: Sequence[Op], levels: Levels | None, max_pixels: int, full_decode: bool
    ) -> NativeLoad | None:
        known = tuple(op.native for op in ops if op.native)
        sized = [op for op in known if op.kind < FLIP]
        if not (native.AVAILABLE and len(known) == len(ops) and sized) or sized[-1].kind == RESIZE_SHORT_SIDE:
            return None
        height, width = sized[-1].size
        return cls(known, levels, max_pixels, full_decode) if height * width <= max_pixels else None

    def run(self, samples: list[Any], group: Group) -> list[Any]:
        inputs, context = tuple(map(_input_of, samples)), group.context
        kinds = set(map(type, inputs)) - {type(None)}
        batch = group.column("image", *self._row) if kinds and not watching.this_thread.watcher else None
        if batch is None:
            return [LATER] * len(samples)
        key = (
            derive(context.seed, context.epoch),
            tuple(group.positions),
            context.stage_number,
            context.attempt,
        )
        indexes, table = Indexes(context), context.notes and context.notes.table
        wanted = MiB + self._window_bytes + 3 * self._file_bytes
        with context.scratch(0 if kinds == {np.ndarray} else context.spare_bytes(wanted)) as scratch:
            find = indexes.stored if indexes.are_stored else None
            rows = tuple(group.rows)
            outcomes, largest, seconds = native.load(
                self._settings, inputs, key, batch, rows, scratch, table or b"", find
            )
        self._file_bytes = max(min(largest, _LARGEST_FILE), self._file_bytes * 31 // 32)
        for part, spent in zip(_PARTS, seconds, strict=True):
            if spent:
                context.spent(part, spent)
        results = [LATER] * len(samples)
        for number, (outcome, sample, given) in enumerate(zip(outcomes, samples, inputs, strict=True)):
            if outcome:
                record = results[number] = {"path": sample} if sample is given else sample.copy()
                if type(given) is not np.ndarray:
                    record.pop("bytes", None)
                record["image"] = batch[rows[number]]
                if outcome is not True:
                    indexes.keep(number, *outcome)
        return results


def _input_of(sample: Any) -> Any:
    """Its pixels, its file's bytes or its local path, if that is all there is to it."""
    if type(sample) is dict:
        if "boxes" in sample or "to_original" in sample:
            return None
        if "image" in sample:
            return image if type(image := sample["image"]) is np.ndarray else None
        if (data := sample.get("bytes")) is not None:
            return data if type(data) is bytes else None
        sample = sample.get("path")
    return sample if type(sample) is str and ":/" not in sample else None
