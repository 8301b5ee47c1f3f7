"""The `is_padding` field, which tells the samples that only keep the ranks in step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace.core.nest import refill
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
