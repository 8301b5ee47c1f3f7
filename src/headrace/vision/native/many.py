"""`Load.run_many`: a task's images in one native call. Any that it declines is left to the Python path."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core import tracing
from headrace.core.keys import Draws, derive
from headrace.core.nest import Path
from headrace.core.protocols import LATER, Group
from headrace.core.sizes import MiB
from headrace.io import watching
from headrace.vision import native
from headrace.vision.decode.index_store import Indexes
from headrace.vision.decode.jpeg import NARROWEST_REDUCED
from headrace.vision.ops.basic import FLIP, RESIZE_SHORT_SIDE
from headrace.vision.planning import Planner
from headrace.vision.render.program import Picture
from headrace.vision.render.recipe import Recipe
from headrace.vision.targets.annotations import has_targets

_PARTS = "read", "index", "decode", "transform"
# A decoded window seldom has more pixels than this for each of the result's.
_SOURCE_PIXELS = 16
_LARGEST_FILE = 16 * MiB

# A sample's number, its image, and its other new fields.
_Loaded = tuple[int, Any, dict[str, Any]]


class _NoRow(Exception):
    """A sample's result differs in shape from the batch's others."""


class NativeLoad:
    is_available = native.AVAILABLE

    def __init__(
        self, planner: Planner, is_random: bool, max_pixels: int, full_decode: bool, exif: bool
    ) -> None:
        self._planner, self._is_random, self._settings = (
            planner,
            is_random,
            (max_pixels, full_decode, not exif),
        )
        # The largest of late. A file that does not fit the scratch is declined.
        self._file_bytes = 0
        # Set if native code can plan the ops too: they only crop, resize and flip to one size.
        self._size: tuple[int, int] | None = None
        chain = planner.first
        self._ops = tuple(op.native for op in chain.passes[0] if op.native)
        last = next((op for op in reversed(self._ops) if op.kind < FLIP), None)
        is_known = len(self._ops) == len(chain.passes[0]) and not (planner.views or chain.erasures)
        if is_known and last and last.kind != RESIZE_SHORT_SIDE and last.size[0] * last.size[1] <= max_pixels:
            self._size = last.size

    def run(self, samples: list[Any], group: Group) -> list[Any]:
        inputs, results = tuple(map(_input_of, samples)), [LATER] * len(samples)
        if set(map(type, inputs)) <= {type(None)} or watching.this_thread.watcher or tracing.is_on():
            return results
        loaded = (
            self._run_fixed(inputs, group, self._size) if self._size else self._run_planned(inputs, group)
        )
        for number, image, fields in loaded:
            sample, given = samples[number], inputs[number]
            record = sample.copy() if sample is not given else {"path": sample} if type(sample) is str else {}
            if type(given) is not np.ndarray:
                record.pop("bytes", None)
            record["image"], results[number] = image, record
            record.update(fields)
        return results

    def _run_fixed(self, inputs: tuple[Any, ...], group: Group, size: tuple[int, int]) -> list[_Loaded]:
        context, levels, rows = group.context, self._planner.levels(self._planner.first), tuple(group.rows)
        batch = (
            group.column("image", (3, *size), np.float32)
            if levels
            else group.column("image", (*size, 3), np.uint8)
        )
        if batch is None:
            return []
        key = (
            derive(context.seed, context.epoch),
            tuple(group.positions),
            context.stage_number,
            context.attempt,
        )
        with context.scratch(
            self._room_for(inputs, 3 * _SOURCE_PIXELS * size[0] * size[1], group)
        ) as scratch:
            loaded = self._load(inputs, (self._ops, levels, key, batch, rows), scratch, group)
        fields = self._planner.fields_left()
        return [(number, batch[rows[number]], fields) for number in loaded]

    def _run_planned(self, inputs: tuple[Any, ...], group: Group) -> list[_Loaded]:
        planner, context, (_, full_decode, _) = self._planner, group.context, self._settings
        numbers, plans, made, own_bytes, window_bytes = [], [], [], 0, 0
        for number, size in enumerate(native.sizes(inputs)):
            if size is None:
                continue
            may_reduce = (
                type(inputs[number]) is not np.ndarray and size[1] >= NARROWEST_REDUCED and not full_decode
            )
            context.position = group.positions[number]
            draws, start = Draws(context.key()), partial(Recipe, Picture(*size, 1, may_reduce))
            try:
                recipes = planner.recipes(0, start, draws)
                results = planner.results(0, recipes, partial(_row, group, group.rows[number]))
            except (ValueError, _NoRow):
                continue
            program = planner.program(0, recipes, results, draws)
            (segment,) = program.segments
            area = segment.area
            numbers.append(number)
            plans.append((size, segment.reduction, area, segment.calls, program.arrays))
            image = tuple(results) if planner.views else results[0]
            made.append((number, image, planner.fields_left(program.erasures_left)))
            own_bytes = max(own_bytes, program.scratch_bytes)
            window_bytes = max(window_bytes, 3 * (area.bottom - area.top) * (area.right - area.left))
        inputs = tuple(inputs[number] for number in numbers)
        if not inputs or context.spare_bytes(own_bytes) < own_bytes:
            return []
        with context.scratch(own_bytes + self._room_for(inputs, window_bytes, group)) as scratch:
            for plan in plans:
                plan[-1][0] = scratch
            loaded = self._load(inputs, plans, scratch[own_bytes:], group)
        return [made[at] for at in loaded]

    def _room_for(self, inputs: tuple[Any, ...], window_bytes: int, group: Group) -> int:
        if set(map(type, inputs)).isdisjoint((str, bytes)):
            return 0
        return group.context.spare_bytes(MiB + window_bytes + 3 * self._file_bytes)

    def _load(
        self, inputs: tuple[Any, ...], plan: Any, scratch: NDArray[np.uint8], group: Group
    ) -> list[int]:
        """Returns which of them it loaded."""
        context, indexes = group.context, Indexes(group.context)
        notes, find = (
            (context.notes and context.notes.table) or b"",
            indexes.stored if indexes.are_stored else None,
        )
        outcomes, largest, seconds = native.load(inputs, plan, self._settings, scratch, notes, find)
        self._file_bytes = max(min(largest, _LARGEST_FILE), self._file_bytes * 31 // 32)
        for part, spent in zip(_PARTS, seconds, strict=True):
            if spent:
                context.spent(part, spent)
        for number, outcome in enumerate(outcomes):
            if type(outcome) is tuple:
                indexes.keep(number, *outcome)
        return [number for number, outcome in enumerate(outcomes) if outcome]


def _row(group: Group, row: int, path: Path, shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    if (column := group.column(path, shape, dtype)) is None:
        raise _NoRow
    found: NDArray[Any] = column[row]
    return found


def _input_of(sample: Any) -> Any:
    """Its pixels, its file's bytes or its local path, if that is all there is to it."""
    if type(sample) is dict:
        if has_targets(sample):
            return None
        if "image" in sample:
            return image if type(image := sample["image"]) is np.ndarray else None
        if (data := sample.get("bytes")) is not None:
            return data if type(data) is bytes else None
        return path if type(path := sample.get("path")) is str and ":/" not in path else None
    return (
        sample
        if type(sample) in (bytes, np.ndarray) or (type(sample) is str and ":/" not in sample)
        else None
    )
