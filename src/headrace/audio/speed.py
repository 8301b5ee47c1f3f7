"""`Speed`: speed perturbation."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from headrace.audio.files import library
from headrace.audio.frames import rate_of, waveform_of
from headrace.core import tracing
from headrace.core.context import current
from headrace.core.described import Described
from headrace.core.protocols import Stage

# Anything beyond these is in another unit, such as per cent.
_SLOWEST, _FASTEST = 0.1, 10


class Speed(Described, Stage):
    """Plays `audio` faster by one of `factors`, which changes its pitch too, as Kaldi's recipes do.

    `rate` stays, and a `duration` follows.
    """

    is_built_in = True

    def __init__(self, factors: Iterable[float] | float = (0.9, 1.0, 1.1)) -> None:
        given = list(factors) if isinstance(factors, Iterable) else [factors]
        if not given or not all(
            isinstance(one, Real) and _SLOWEST <= float(one) <= _FASTEST for one in given
        ):
            raise ValueError(
                f"Speed takes factors from {_SLOWEST} to {_FASTEST}, such as (0.9, 1.0, 1.1), not {factors!r}"
            )
        self._factors = tuple(map(float, given))
        self.is_random = len(set(self._factors)) > 1
        library("soxr")

    def __call__(self, record: Mapping[str, Any]) -> dict[str, Any]:
        audio, rate, context = waveform_of(record, self, channels=True), rate_of(record, self), current()
        factor = self._factors[context.draws().below(len(self._factors)) if self.is_random else 0]
        tracing.open_line(f"Speed: {factor:g}", always=True)
        if factor == 1:
            return {**record, "audio": audio}
        size = math.ceil(audio.nbytes / factor)
        with context.scratch(0, 2 * audio.nbytes + size, size):
            audio = np.ascontiguousarray(library("soxr").resample(audio.T, rate * factor, rate).T)
        if not audio.size:
            raise ValueError(f"at {factor:g} times its speed, the clip is shorter than one sample")
        timed = {"duration": record["duration"] / factor} if isinstance(record.get("duration"), Real) else {}
        return {**record, "audio": audio, **timed}
