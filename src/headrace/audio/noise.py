"""`Noise`: adds other recordings to a clip."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from headrace.audio.channels import Samples
from headrace.audio.files import AudioError
from headrace.audio.frames import rate_of, waveform_of
from headrace.audio.load import Load
from headrace.core import tracing
from headrace.core.context import current
from headrace.core.described import Described
from headrace.core.errors import add_note
from headrace.core.protocols import Stage
from headrace.pipeline import Pipeline, node_of
from headrace.plan.nodes import EpochKey
from headrace.plan.schedule import Order, describe_record


class Noise(Described, Stage):
    """Adds a random stretch of one of `clips` to `audio`, with probability `p`.

    `clips` is a pipeline or a list, of what `Load` takes or gives. One that is too short is repeated.
    `snr` is the ratio of the two mean powers in decibels, or a range to draw it from.
    """

    is_built_in = True
    is_random = True

    def __init__(self, clips: Any, snr: float | tuple[float, float] = (10, 20), *, p: float = 1.0) -> None:
        if isinstance(clips, (str, os.PathLike)):
            raise TypeError(
                "Noise takes clips, not a path. For a folder, pass hr.sources.audio_manifest(folder)."
            )
        self._clips = node_of(Pipeline(clips))
        if not self._clips.length or self._clips.batched:
            raise ValueError("Noise needs one or more clips, which are not batched")
        ends = tuple(snr) if isinstance(snr, Sequence) else (snr, snr)
        is_finite = len(ends) == 2 and all(isinstance(end, Real) and math.isfinite(end) for end in ends)
        if not is_finite or ends[0] > ends[1]:
            raise ValueError(
                f"snr must be decibels, or the lowest and the highest as in (10, 20), not {snr!r}"
            )
        if not 0 <= p <= 1:
            raise ValueError(f"p must be from 0 to 1, not {p!r}")
        self._snr, self._p = ends, p

    def wrapped(self) -> Sequence[Any]:
        return [stage.fn for route in self._clips.routes for stage in route.stages if not stage.is_lookup]

    def __call__(self, record: Mapping[str, Any]) -> dict[str, Any]:
        audio, rate, context = waveform_of(record, self, channels=True), rate_of(record, self), current()
        draws, length = context.draws(), audio.shape[-1]
        if draws.uniform() >= self._p:
            return {**record, "audio": audio}
        number, place, snr = draws.below(self._clips.length), draws.uniform(), draws.uniform(*self._snr)
        tracing.open_line(f"Noise: clip {number}, at {place:.0%} of it, {snr:.1f} dB", always=True)
        noise = self._read(number, rate, length, place)
        with context.scratch(0, audio.nbytes + 8 * length, audio.nbytes):
            # The rest of a clip that was read whole, or the samples at which a repeated one may start.
            spare = len(noise) - length if len(noise) >= length else len(noise) - 1
            start = round(place * spare)
            noise = np.tile(noise, -(-(start + length) // len(noise)))[start : start + length]
            if power := _power(noise):
                audio = audio + noise * np.float32(math.sqrt(_power(audio) / power) * 10 ** (-snr / 20))
        return {**record, "audio": audio}

    def _read(self, number: int, rate: int, length: int, place: float) -> Samples:
        (route,), (index,) = Order(self._clips, EpochKey(), block=0).at_each([number])
        try:
            clip: Any = index
            for stage in route.stages:
                clip = stage.fn(clip)
            if not (isinstance(clip, Mapping) and "audio" in clip):
                # With a sample to spare, which resampling may round away.
                clip = Load(rate).excerpt(clip, (length + 1) / rate, place)
            elif rate_of(clip, self) != rate:
                raise AudioError(
                    f"the noise is at {clip['rate']} Hz, and the speech at {rate} Hz. "
                    "Load both at one rate, or pass Noise clips that are not loaded."
                )
            return waveform_of(clip, self)
        except Exception as error:
            add_note(error, f"headrace: in the clips of Noise, at {describe_record(route, index)}")
            # Otherwise `on_error` would drop good speech for it.
            current().fatal(error)
            raise


def _power(audio: Samples) -> float:
    flat = audio.reshape(-1)
    return float(np.einsum("i,i->", flat, flat, dtype=np.float64)) / len(flat)
