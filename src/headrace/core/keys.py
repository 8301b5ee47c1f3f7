"""Keyed randomness, built on the SplitMix64 mixer.

Saved states rely on these values: changing one changes the order of every resumed run.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

_MASK = (1 << 64) - 1
_STEP = 0x9E3779B97F4A7C15
_FIRST, _SECOND = 0xBF58476D1CE4E5B9, 0x94D049BB133111EB


def _mix(x: int) -> int:
    x = ((x ^ (x >> 30)) * _FIRST) & _MASK
    x = ((x ^ (x >> 27)) * _SECOND) & _MASK
    return x ^ (x >> 31)


def derive(*parts: int) -> int:
    """A 64-bit key that depends on every part and on their order."""
    key = 0
    for part in parts:
        key = _mix(((key + _STEP) ^ part) & _MASK)
    return key


def hash_each(values: NDArray[np.integer], key: int) -> NDArray[np.uint64]:
    """An independent 64-bit hash of each value."""
    x: NDArray[np.uint64] = values.astype(np.uint64) * np.uint64(_STEP) + np.uint64(key)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(_FIRST)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(_SECOND)
    return x ^ (x >> np.uint64(31))


class Draws:
    """A few random numbers for a built-in op: far cheaper to create than a NumPy generator."""

    __slots__ = ("_state",)

    def __init__(self, key: int) -> None:
        self._state = key

    def uniform(self, low: float = 0.0, high: float = 1.0) -> float:
        self._state = (self._state + _STEP) & _MASK
        return low + (high - low) * ((_mix(self._state) >> 11) / (1 << 53))

    def many(self, count: int) -> NDArray[np.float64]:
        """That many numbers from 0 to 1."""
        self._state = (self._state + _STEP) & _MASK
        return (hash_each(np.arange(count), _mix(self._state)) >> np.uint64(11)) / float(1 << 53)

    def normal(self) -> float:
        return math.sqrt(-2 * math.log(1 - self.uniform())) * math.cos(2 * math.pi * self.uniform())

    def beta(self, alpha: float) -> float:
        """From Beta(alpha, alpha)."""
        return 1 / (1 + math.exp(min(self._log_gamma(alpha) - self._log_gamma(alpha), 700)))

    def _log_gamma(self, shape: float) -> float:
        """By Marsaglia and Tsang's method, for a shape of one more."""
        base = shape + 2 / 3
        while True:
            x = self.normal()
            cube = (1 + x / math.sqrt(9 * base)) ** 3
            if cube > 0 and math.log(1 - self.uniform()) < x * x / 2 + base * (1 - cube + math.log(cube)):
                return math.log(base * cube) + math.log(1 - self.uniform()) / shape

    def below(self, bound: int) -> int:
        return min(int(self.uniform(0, bound)), bound - 1)
