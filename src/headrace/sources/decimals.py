"""Many numbers from text, held exactly in a fraction of the room of float64."""

from __future__ import annotations

from array import array
from typing import Any

import numpy as np
from numpy.typing import NDArray

_BLOCK = 1 << 12
# COCO writes hundredths of a pixel and YOLO millionths of a side. Dividing gives the very float that was
# parsed, since both round correctly.
_PACKINGS = ((np.uint16, 100), (np.int32, 100), (np.int32, 1_000_000), (np.float32, 1))


class Decimals:
    def __init__(self) -> None:
        self._blocks: list[tuple[NDArray[Any], int]] = []
        self._rest = array("d")

    def __len__(self) -> int:
        return len(self._blocks) * _BLOCK + len(self._rest)

    def extend(self, numbers: array[float]) -> None:
        self._rest.extend(numbers)
        while len(self._rest) >= _BLOCK:
            self._blocks.append(_packed(np.array(self._rest[:_BLOCK])))
            del self._rest[:_BLOCK]

    def between(self, start: int, stop: int) -> NDArray[np.float64]:
        found = np.empty(stop - start)
        for number in range(start // _BLOCK, -(-stop // _BLOCK)):
            first = number * _BLOCK
            low, high = max(start, first), min(stop, first + _BLOCK)
            values, divisor = self._blocks[number] if number < len(self._blocks) else (self._rest, 1)
            part = np.asarray(values[low - first : high - first], np.float64)
            found[low - start : high - start] = part / divisor
        return found


def _packed(numbers: NDArray[np.float64]) -> tuple[NDArray[Any], int]:
    for kind, divisor in _PACKINGS:
        with np.errstate(invalid="ignore", over="ignore"):
            packed = (np.rint(numbers * divisor) if divisor > 1 else numbers).astype(kind)
        if np.array_equal(packed.astype(np.float64) / divisor, numbers):
            return packed, divisor
    return numbers, 1
