"""Reads thousands of plain `path<separator>digits` lines at once, far quicker than line by line."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from headrace.parsing.table import IMAGE_SUFFIXES, SEPARATORS

_MOST_DIGITS = 18
_NEWLINE, _ZERO, _DOT, _LOWER_CASE = ord("\n"), ord("0"), ord("."), 0x20202020
_ENDINGS = np.array([int.from_bytes(suffix[-4:].encode(), "big") for suffix in IMAGE_SUFFIXES])
# First bytes that may start a comment, a quoted path or a blank, Unicode's blanks included.
_SUSPECT_START = np.zeros(256, bool)
_SUSPECT_START[[*range(33), *b"#\"'\xc2\xe1\xe2\xe3\xef", *SEPARATORS.encode()]] = True


class PlainBlock(NamedTuple):
    paths: bytes
    path_lengths: NDArray[np.int64]
    labels: NDArray[np.int64]
    line_offsets: NDArray[np.int64]


def read_plain(block: str, separator: str) -> PlainBlock | None:
    """None unless every line is empty or that plain."""
    data = np.frombuffer(block.replace("\\", "/").encode(), np.uint8)
    all_ends = np.flatnonzero(data == _NEWLINE)
    all_starts = np.concatenate([[0], all_ends[:-1] + 1])
    offsets = np.flatnonzero(all_ends > all_starts)
    starts, ends, cuts = all_starts[offsets], all_ends[offsets], np.flatnonzero(data == ord(separator))
    if not len(cuts) or len(cuts) != len(ends) or (separator != "\t" and "\t" in block):
        return None
    digits = ends - cuts - 1
    if (cuts < starts + 5).any() or not 1 <= digits.min() <= digits.max() <= _MOST_DIGITS:
        return None
    ending = sum(data[cuts - 1 - place].astype(np.int64) << 8 * place for place in range(4))
    if _SUSPECT_START[data[starts]].any() or not np.isin(ending | _LOWER_CASE, _ENDINGS).all():
        return None
    if not ((data[cuts - 4] == _DOT) | (data[cuts - 5] == _DOT)).all():
        return None
    in_path = np.ones(len(data), bool)
    in_path[all_ends] = in_path[cuts] = False
    labels = np.zeros(len(ends), np.int64)
    for place in range(digits.max()):
        long_enough = digits > place
        at = ends[long_enough] - 1 - place
        values = data[at] - _ZERO
        if values.max() > 9:
            return None
        labels[long_enough] += values.astype(np.int64) * 10**place
        in_path[at] = False
    return PlainBlock(data[in_path].tobytes(), cuts - starts, labels, offsets)
