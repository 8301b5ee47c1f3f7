"""`Normalize(on_device=True)`: images stay uint8, and what was to follow on floats is done on the device.

Everything random is still drawn on the host. It travels in two fields, with a row for each sample.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from headrace.core.keys import hash_each
from headrace.core.remainder import Arrays, Computed, Remainder
from headrace.vision.render.kernels.fallback import normal_quantiles
from headrace.vision.render.kernels.types import Levels

# For each `Erase` in each view: top, left, height, width, and the key of its noise. It marks a sample or a
# batch as unfinished, even with no rows.
ERASED = "_headrace_erased"
# For each `Mix` that has acted, a `Mixed`.
MIXED = "_headrace_mixed"
_NOISE_BITS = 16


class Mixed(NamedTuple):
    # By sample: its partner's row, and that one's weight or the patch that it gives.
    partners: NDArray[np.int32]
    weights: NDArray[np.float32] | None
    patches: NDArray[np.int64] | None


class FloatWork(NamedTuple):
    """Of one view."""

    levels: Levels
    # Each `Erase`'s value, or None for noise.
    fillings: tuple[float | None, ...]


@dataclass(frozen=True)
class Finishing(Remainder):
    name = "Normalize(on_device=True)"

    # None for a view that is finished on the host.
    views: tuple[FloatWork | None, ...]
    # Set by `PadImages`.
    padding: float | None = None

    def applied(self, batch: Any) -> dict[str, Any]:
        fields = dict(batch)
        erased, mixes = iter(fields.pop(ERASED).swapaxes(0, 1)), fields.pop(MIXED, ())
        has_views, images = isinstance(fields["image"], tuple), []
        for work, pixels in zip(self.views, fields["image"] if has_views else [fields["image"]], strict=True):
            if work is None:
                images.append(pixels)
                continue
            image, size = _normalised(pixels, work.levels), pixels.shape[1:3]
            for filling in work.fillings:
                image = _erased(image, next(erased), filling, size)
            if self.padding is not None:
                areas = np.pad(fields["image_size"], [(0, 0), (2, 0)])
                image = image.then(_keep, *_inside(areas, size), _constant(self.padding))
            for mix in mixes:
                image = _mixed(image, mix, size)
            images.append(image)
        return fields | {"image": tuple(images) if has_views else images[0]}


def is_unfinished(value: Mapping[str, Any]) -> bool:
    return ERASED in value


def erased_field(erasures: Sequence[Sequence[float]]) -> NDArray[np.int64]:
    """From what each `Erase` would have told its kernel."""
    rows = [(*numbers[:4], numbers[-1]) if numbers else (0,) * 5 for numbers in erasures]
    return np.array(rows, np.int64) if rows else np.empty((0, 5), np.int64)


# On the host: the operands


def _normalised(pixels: NDArray[np.uint8], levels: Levels) -> Computed:
    scale, bias = (np.array(each, np.float32).reshape(1, 3, 1, 1) for each in (levels.scale, levels.bias))
    image = Computed(pixels).then(_scale, scale, bias)
    return image.then(_reorder, np.array([2, 1, 0], np.int32)) if levels.bgr else image


def _erased(
    image: Computed, erased: NDArray[np.int64], filling: float | None, size: Sequence[int]
) -> Computed:
    if not len(chosen := np.flatnonzero(erased[:, 2])):
        return image
    if filling is not None:
        return image.then(_fill, *_inside(erased, size), _constant(filling))
    # A value's place in the table is its line's number XOR its column's, so only those need to travel.
    height, width = size
    numbers = np.zeros((len(erased), 3 * height + width), np.int32)
    for row in chosen:
        hashes = hash_each(np.arange(numbers.shape[1]), int(erased[row, 4]))
        numbers[row] = hashes >> np.uint64(64 - _NOISE_BITS)
    lines, columns = numbers[:, width:].reshape(-1, 3, height, 1), numbers[:, :width].reshape(-1, 1, 1, width)
    return image.then(_fill_with_noise, *_inside(erased, size), _noise_table(), lines, columns)


def _mixed(image: Computed, mix: Mixed, size: Sequence[int]) -> Computed:
    if mix.weights is not None:
        return image.then(_blend, mix.partners, mix.weights.reshape(-1, 1, 1, 1))
    assert mix.patches is not None
    return image.then(_paste, mix.partners, *_inside(mix.patches, size))


def _inside(areas: NDArray[np.int64], size: Sequence[int]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """The rows and the columns of each image's top, left, height and width."""
    rows, columns = (
        (areas[:, [axis]] <= np.arange(side)) & (np.arange(side) < areas[:, [axis]] + areas[:, [axis + 2]])
        for axis, side in enumerate(size)
    )
    return rows[:, None, :, None], columns[:, None, None, :]


def _constant(value: float) -> NDArray[np.float32]:
    return np.full((1, 1, 1, 1), value, np.float32)


@cache
def _noise_table() -> NDArray[np.float32]:
    """The values that the host's noise takes, shuffled."""
    quantiles = normal_quantiles()
    table: NDArray[np.float32] = quantiles[
        np.argsort(hash_each(np.arange(1 << _NOISE_BITS), 0)) % len(quantiles)
    ]
    return table


# On the device


def _scale(arrays: Arrays, pixels: Any, scale: Any, bias: Any) -> Any:
    return arrays.floats(pixels, (0, 3, 1, 2)) * scale + bias


def _reorder(arrays: Arrays, image: Any, bands: Any) -> Any:
    return arrays.take(image, bands, 1)


def _fill(arrays: Arrays, image: Any, rows: Any, columns: Any, filling: Any) -> Any:
    return arrays.where(rows & columns, filling, image)


def _fill_with_noise(
    arrays: Arrays, image: Any, rows: Any, columns: Any, table: Any, by_line: Any, by_column: Any
) -> Any:
    noise = arrays.take(table, (by_line ^ by_column).reshape([-1]), 0).reshape(list(image.shape))
    return _fill(arrays, image, rows, columns, noise)


def _keep(arrays: Arrays, image: Any, rows: Any, columns: Any, outside: Any) -> Any:
    return arrays.where(rows & columns, image, outside)


def _blend(arrays: Arrays, image: Any, partners: Any, weights: Any) -> Any:
    return image + (arrays.take(image, partners, 0) - image) * weights


def _paste(arrays: Arrays, image: Any, partners: Any, rows: Any, columns: Any) -> Any:
    return _fill(arrays, image, rows, columns, arrays.take(image, partners, 0))
