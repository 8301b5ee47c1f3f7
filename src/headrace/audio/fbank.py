"""`Fbank`: log mel energies, with Kaldi's values."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from headrace.audio.channels import Samples
from headrace.audio.filters import Filters
from headrace.audio.frames import (
    BLOCK_BYTES,
    OneRate,
    frame_blocks,
    frame_count,
    magnitudes,
    rate_of,
    waveform_of,
)
from headrace.core.context import current
from headrace.core.described import Described
from headrace.core.errors import whole_number
from headrace.core.protocols import Stage

# Kaldi works on 16-bit values.
_SCALE = 32768
_PREEMPHASIS = 0.97
_FLOOR = np.finfo(np.float32).eps


class Fbank(Described, Stage):
    """Sets `features` to float32 (bins, frames), as Kaldi's compute-fbank-feats does for 16-bit audio.

    `high_hz` of 0 or less counts down from half the rate. `dither` is in 16-bit steps.
    """

    is_built_in = True

    def __init__(
        self,
        bins: int = 80,
        *,
        frame_ms: float = 25,
        shift_ms: float = 10,
        low_hz: float = 20,
        high_hz: float = 0,
        dither: float = 0,
    ) -> None:
        if not (frame_ms > 0 and shift_ms > 0 and low_hz >= 0 and dither >= 0):
            raise ValueError("frame_ms and shift_ms must be positive, and low_hz and dither 0 or more")
        self._bins = whole_number("bins", bins, 1)
        self._milliseconds = frame_ms, shift_ms
        self._band = low_hz, high_hz
        self._dither = dither
        self.is_random = dither > 0
        self._one_rate = OneRate()

    def __call__(self, record: Mapping[str, Any]) -> dict[str, Any]:
        audio, rate = waveform_of(record, self), rate_of(record, self)
        self._one_rate.require(record, self)
        length, hop = (int(rate * ms / 1000) for ms in self._milliseconds)
        if length < 2 or hop < 1:
            raise ValueError(f"at {rate} Hz, Fbank's frames would be {length} samples long and {hop} apart")
        if len(audio) < length:
            raise ValueError(
                f"the clip lasts {1000 * len(audio) / rate:.1f} ms, which is shorter than one frame of "
                f"{self._milliseconds[0]:g} ms. Leave such clips out with .select()."
            )
        n_fft = 1 << (length - 1).bit_length()
        filters, context = _mel_filters(self._bins, rate, n_fft, *self._band), current()
        shape = self._bins, frame_count(len(audio), length, hop)
        kept = audio.nbytes + 4 * shape[0] * shape[1]
        with context.scratch(0, min(BLOCK_BYTES, 32 * kept), kept):
            features = np.empty(shape, np.float32)
            for columns, frames in frame_blocks(audio, length, hop):
                frames = frames * np.float32(_SCALE)
                if self._dither:
                    frames += self._dither * context.rng().standard_normal(frames.shape, np.float32)
                filters.apply(_magnitudes(frames, n_fft), features[:, columns])
            np.log(np.maximum(features, _FLOOR, out=features), out=features)
        return {**record, "features": features}


def _magnitudes(frames: Samples, n_fft: int) -> Samples:
    """`frames` is overwritten."""
    frames -= frames.mean(axis=1, keepdims=True)
    frames[:, 1:] -= _PREEMPHASIS * frames[:, :-1]
    frames *= n_fft * _povey_window(frames.shape[1])  # its first value is 0, which spares one emphasis
    return magnitudes(frames, n_fft)


@lru_cache(maxsize=8)
def _povey_window(length: int) -> Samples:
    return np.asarray(np.hanning(length).clip(0) ** 0.85, np.float32)


@lru_cache(maxsize=8)
def _mel_filters(bins: int, rate: int, n_fft: int, low: float, high: float) -> Filters:
    high = high if high > 0 else rate / 2 + high
    if not low < high <= rate / 2:
        raise ValueError(f"audio at {rate} Hz has no band from {low:g} to {high:g} Hz")
    mels = _mel(np.arange(n_fft // 2) * rate / n_fft)
    edges, width = np.linspace(_mel(low), _mel(high), bins + 2, retstep=True)
    weights = (1 - np.abs(mels - edges[1:-1, None]) / width).clip(0)
    if not weights.any(axis=1).all():
        raise ValueError(f"{bins} bins are too many at {rate} Hz: some would be empty. Use fewer.")
    return Filters(weights)


def _mel(hertz: Any) -> Any:
    return 1127 * np.log1p(hertz / 700)
