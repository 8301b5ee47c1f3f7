"""Makes one channel of several, without letting them cancel."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float32]
# Starts a pass over a clip, in blocks of (frames, channels).
Blocks = Callable[[], Iterator[Samples]]

BLOCK = 1 << 16
# Channels cancel if their sum has less than this share of their energy. Unrelated ones keep all of it.
_CANCELLED = 0.7
_STEP = 11


def mix(blocks: Blocks, out: Samples) -> bool:
    """Write their average. Returns whether some were inverted for it, since they cancelled the others."""
    energies = _average(blocks, out, None)
    if not _energy(out) * len(energies) ** 2 < _CANCELLED * energies.sum():
        return False
    loudest = int(energies.argmax())
    agreement = sum(
        np.einsum("fc,f->c", block, block[:, loudest] - block[:, loudest].mean(), dtype=np.float64)
        for block in blocks()
    )
    signs = np.where(agreement < 0, -1, 1).astype(np.float32)
    _average(blocks, out, signs * signs[0])
    return bool(signs.min() < 0)


def _average(blocks: Blocks, out: Samples, signs: Samples | None) -> NDArray[np.float64]:
    """Returns each channel's energy."""
    done, energies = 0, np.zeros(1)
    for block in blocks():
        channels = (block if signs is None else block * signs).T
        out[done : done + len(block)] = sum(channels) / len(channels)
        done, energies = done + len(block), energies + [_energy(channel) for channel in channels]
    return energies


def _energy(samples: Samples) -> float:
    """Without that of a constant offset. Some of a long clip's samples tell it well enough."""
    total = 0.0
    for start in range(0, len(samples), BLOCK):
        block = samples[start : start + BLOCK]
        some = block[:: _STEP if len(block) > BLOCK // 16 else 1]
        centred = some - some.mean()
        total += float(np.einsum("i,i->", centred, centred)) * len(block) / len(some)
    return total
