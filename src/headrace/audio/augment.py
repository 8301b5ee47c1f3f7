"""`SpecAugment`: masks over bands of frequency and stretches of time."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace.audio.frames import field_of
from headrace.core.context import current
from headrace.core.described import Described
from headrace.core.errors import whole_number
from headrace.core.protocols import Stage


class SpecAugment(Described, Stage):
    """Overwrites random parts of `features` with `value`, by default their mean.

    A mask is up to `freq_width` bins, or up to `time_width` frames and `time_share` of the clip.
    """

    is_built_in = True
    is_random = True

    def __init__(
        self,
        freq_masks: int = 2,
        freq_width: int = 15,
        time_masks: int = 2,
        time_width: int = 70,
        time_share: float = 0.2,
        value: float | None = None,
    ) -> None:
        if not 0 <= time_share <= 1:
            raise ValueError(f"time_share must be from 0 to 1, not {time_share!r}")
        self._counts = whole_number("freq_masks", freq_masks), whole_number("time_masks", time_masks)
        self._widths = whole_number("freq_width", freq_width), whole_number("time_width", time_width)
        self._shares = 1.0, time_share
        self._value = value

    def __call__(self, record: Mapping[str, Any]) -> dict[str, Any]:
        features = np.array(field_of(record, "features", self, "Spectrogram, Fbank or LogMel"))
        if features.ndim != 2:
            raise ValueError(f"SpecAugment takes one sample's (bins, frames), not shape {features.shape}")
        value, draws = features.mean() if self._value is None else self._value, current().draws()
        for axis, lines in enumerate((features, features.T)):
            for _ in range(self._counts[axis]):
                width = draws.below(min(self._widths[axis], int(self._shares[axis] * len(lines))) + 1)
                start = draws.below(len(lines) - width + 1)
                lines[start : start + width] = value
        return {**record, "features": features}
