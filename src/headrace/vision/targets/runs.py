"""COCO's run-length masks: the lengths of runs of 0 and 1 in turn, down each column."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.int64]

_MORE, _NEGATIVE, _MOST_CHARACTERS = 0x20, 0x10, 7


def counts_of(written: Any) -> Counts:
    """From a list of numbers, or from the text into which pycocotools compresses them."""
    if isinstance(written, (str, bytes)):
        counts = _from_text(written.encode("utf-8", "replace") if isinstance(written, str) else written)
    else:
        numbers = np.asarray(written)
        if numbers.ndim != 1 or numbers.dtype.kind not in "iuf" or not (np.abs(numbers) < 1 << 32).all():
            raise ValueError("its counts must be a text or a list of whole numbers")
        if ((counts := numbers.astype(np.int64)) != numbers).any():
            raise ValueError("its counts must be whole numbers")
    if (counts < 0).any():
        raise ValueError("one of its runs has a negative length")
    return counts


def _from_text(text: bytes) -> Counts:
    """Each character holds five bits of a number, and from the fourth on a number is a difference."""
    codes = np.frombuffer(text, np.uint8).astype(np.int64) - ord("0")
    if not len(codes) or codes.min() < 0 or codes.max() > 63 or codes[-1] & _MORE:
        raise ValueError("its counts are cut off, or not in COCO's compressed form")
    lasts = np.flatnonzero(codes & _MORE == 0)
    lengths = np.diff(lasts, prepend=-1)
    if lengths.max() > _MOST_CHARACTERS:
        raise ValueError("its counts are not in COCO's compressed form")
    firsts = lasts - lengths + 1
    shifts = 5 * (np.arange(len(codes)) - np.repeat(firsts, lengths))
    counts: Counts = np.add.reduceat((codes & 0x1F) << shifts, firsts)
    counts -= (codes[lasts] & _NEGATIVE > 0) << 5 * lengths
    counts[1::2], counts[2::2] = counts[1::2].cumsum(), counts[2::2].cumsum()
    return counts


def pixels_of(counts: Counts, size: tuple[int, int]) -> NDArray[np.bool_]:
    if (total := int(counts.sum())) != (pixels := size[0] * size[1]):
        raise ValueError(f"a mask's run lengths add up to {total:,}, but it has {pixels:,} pixels")
    return np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(size[::-1]).T


def resized(counts: Counts, size: tuple[int, int], new: tuple[int, int]) -> Counts:
    """Each pixel takes the value under its centre."""
    rows, columns = ((2 * np.arange(to) + 1) * of // (2 * to) for of, to in zip(size, new, strict=True))
    flat = pixels_of(counts, size).T[np.ix_(columns, rows)].ravel()
    changes = np.flatnonzero(np.diff(flat, prepend=False))
    return np.diff(changes, prepend=0, append=len(flat))


def extent_of(counts: Counts, height: int) -> tuple[int, int, int, int] | None:
    """The box around its pixels, if it has any."""
    ends, is_set = counts.cumsum()[1::2], counts[1::2] > 0
    if not is_set.any():
        return None
    (left, top), (right, bottom) = (divmod(at[is_set], height) for at in (ends - counts[1::2], ends - 1))
    if (right > left).any():  # a run that goes on in the next column touches both edges
        return int(left[0]), 0, int(right[-1]) + 1, height
    return int(left[0]), int(top.min()), int(right[-1]) + 1, int(bottom.max()) + 1
