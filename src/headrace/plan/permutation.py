"""A keyed permutation that can be read at any position without being built."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from headrace.core.keys import derive, hash_each

Indices = NDArray[np.int64]

# A Feistel network mixes few bits badly, so small permutations are built by sorting.
_LARGEST_SORTED = 4096
_ROUNDS = 6


def permute(positions: Indices, length: int, key: int) -> Indices:
    """The values at `positions` of the permutation of range(length) that `key` selects."""
    if length <= _LARGEST_SORTED:
        return _sorted_permutation(length, key)[positions]
    bits = (length - 1).bit_length()
    values = _feistel(positions.astype(np.uint64), bits, key)
    # The network permutes a power of two; a value past the end goes through it again.
    outside = np.flatnonzero(values >= length)
    while outside.size:
        values[outside] = _feistel(values[outside], bits, key)
        outside = outside[values[outside] >= length]
    return values.astype(np.int64)


@lru_cache(maxsize=8)
def _sorted_permutation(length: int, key: int) -> Indices:
    return np.argsort(hash_each(np.arange(length), key), kind="stable").astype(np.int64)


@lru_cache(maxsize=8)
def _round_keys(key: int) -> tuple[int, ...]:
    return tuple(derive(key, turn) for turn in range(_ROUNDS))


def _feistel(values: NDArray[np.uint64], bits: int, key: int) -> NDArray[np.uint64]:
    low_bits, high_bits = bits // 2, bits - bits // 2
    low, high = values & np.uint64((1 << low_bits) - 1), values >> np.uint64(low_bits)
    for round_key in _round_keys(key):
        low, high = high ^ (hash_each(low, round_key) >> np.uint64(64 - high_bits)), low
        low_bits, high_bits = high_bits, low_bits
    high <<= np.uint64(low_bits)
    high |= low
    return high
