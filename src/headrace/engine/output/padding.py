"""The `is_padding` field, which tells the samples that only keep the ranks in step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace.core.nest import leaves, rebuild, refill
from headrace.core.tensors import as_numpy, is_tensor

_FIELD = "is_padding"


def marked(value: Any, is_padding: Any) -> Any:
    """With one flag, or one for each sample. What an inner loader or the user has flagged stays flagged."""
    if not isinstance(value, Mapping):
        return value
    flags = np.asarray(is_padding)
    if (own := value.get(_FIELD)) is not None:
        own = as_numpy(own) if is_tensor(own) else np.asarray(own)
        flags = np.logical_or(own.T, flags).T  # along the first axis
    return refill(value, {**value, _FIELD: flags[()]})  # not Python's bool, for which ~False is true


def marked_whole(batch: Any, is_padding: bool) -> Any:
    """For a batch that an earlier section made, so that only its fields tell how many samples it has."""
    fields = batch.values() if isinstance(batch, Mapping) else ()
    sized = [field for field in fields if isinstance(field, list) or len(getattr(field, "shape", ())) > 0]
    lengths = Counter(map(len, sized))
    return marked(batch, np.full(lengths.most_common(1)[0][0] if lengths else (), is_padding))


def has_rows(leaf: Any) -> bool:
    return len(getattr(leaf, "shape", ())) > 0


def rows_in(batch: Any) -> int:
    """The length that most of its arrays have, or 0."""
    lengths = Counter(leaf.shape[0] for leaf in leaves(batch) if has_rows(leaf))
    return int(lengths.most_common(1)[0][0]) if lengths else 0


def filled(batch: Any, rows: int) -> Any:
    """With its samples repeated up to that many rows, and those flagged."""
    if (count := rows_in(batch)) == rows:
        return batch
    if not isinstance(batch, Mapping):
        raise ValueError(
            f"the devices need {rows} rows, but this batch has {count}, and only a dict can flag "
            "padding. Make the samples dicts, or choose a size that fits and pass drop_last=True."
        )
    order = np.arange(rows) % count

    def is_batched(field: Any) -> bool:
        return has_rows(field) and field.shape[0] == count

    def fill(field: Any) -> Any:
        if isinstance(field, Mapping):
            return refill(field, {key: fill(value) for key, value in field.items()})
        if isinstance(field, list) and len(field) == count and not all(map(is_batched, field)):
            return [field[row] for row in order]
        if isinstance(field, (list, tuple)):
            return rebuild(field, map(fill, field))
        return as_numpy(field)[order] if is_batched(field) else field

    return marked(fill(batch), np.arange(rows) >= count)
