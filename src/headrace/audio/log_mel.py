"""`LogMel`: log mel powers, with librosa's values or Whisper's."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from headrace.audio.channels import Samples
from headrace.audio.filters import Filters
from headrace.audio.frames import (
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

_FLOOR = 1e-10
# With larger blocks, malloc hands their temporaries back to the system after each clip, which is slow.
_BLOCK_VALUES = 1 << 16
_BLOCK_BYTES = 24 * _BLOCK_VALUES
_WHISPER_RATE, _WHISPER_DECADES = 16000, 8
# Slaney's mel scale is linear up to this frequency, and logarithmic above it.
_KNEE_HERTZ, _KNEE_MEL, _LOG_STEP = 1000, 15, math.log(6.4) / 27


class LogMel(Described, Stage):
    """Sets `features` to float32 (bins, frames): log10 of the power in Slaney's mel bands, from -10 up.

    The frames are centred, `hop` samples apart, and have a Hann window. The clip's ends are reflected.
    """

    is_built_in = True

    def __init__(self, bins: int = 80, *, n_fft: int = 400, hop: int = 160) -> None:
        self._bins = whole_number("bins", bins, 1)
        self._n_fft = whole_number("n_fft", n_fft, 2)
        self._hop = whole_number("hop", hop, 1)
        self._window = (n_fft * np.hanning(n_fft + 1)[:-1]).astype(np.float32)
        self._one_rate = OneRate()

    @staticmethod
    def whisper(bins: int = 80, *, seconds: float | None = 30, truncate: bool = False) -> LogMel:
        """Whisper's features of 16 kHz audio: 80 bins, or 128 for large-v3 and turbo.

        Silence fills the clip up to `seconds`, unless that is None. A longer one is an error, since its
        transcript would no longer fit, unless you pass `truncate=True`.
        """
        return WhisperLogMel(bins, seconds, truncate)

    def __call__(self, record: Mapping[str, Any]) -> dict[str, Any]:
        audio, rate = waveform_of(record, self), rate_of(record, self)
        self._one_rate.require(record, self)
        count = frame_count(len(audio) + self._n_fft // 2 * 2, self._n_fft, self._hop)
        features = current().output(self, "features", (self._bins, count), np.float32)
        self._write(audio, len(audio), rate, features, features.nbytes)
        return {**record, "features": features}

    def _write(self, audio: Samples, length: int, rate: int, out: Samples, kept: int) -> None:
        """The first frames of the clip, with silence after it up to `length`."""
        filters, margin = _filters(self._bins, rate, self._n_fft), self._n_fft // 2
        size = length + 2 * margin
        with current().scratch(4 * size, _BLOCK_BYTES, audio.nbytes + kept) as scratch:
            padded = scratch[: 4 * size].view(np.float32)
            clip = padded[margin:-margin]
            clip[: len(audio)], clip[len(audio) :] = audio, 0
            padded[:margin] = np.pad(clip[: margin + 1], (margin, 0), "reflect")[:margin]
            padded[-margin:] = np.pad(clip[-margin - 1 :], (0, margin), "reflect")[-margin:]
            used = padded[: (out.shape[1] - 1) * self._hop + self._n_fft]
            for columns, frames in frame_blocks(used, self._n_fft, self._hop, _BLOCK_VALUES):
                filters.apply(magnitudes(frames * self._window, self._n_fft), out[:, columns])
        np.log(out.clip(_FLOOR, np.inf, out=out), out=out)
        out *= 1 / math.log(10)  # log10 is not vectorised on every processor


class WhisperLogMel(LogMel):
    is_built_in = True

    def __init__(self, bins: int, seconds: float | None, truncate: bool) -> None:
        super().__init__(bins)
        if seconds is not None and not self._hop / _WHISPER_RATE <= seconds < math.inf:
            raise ValueError(
                f"seconds must be 0.01 or more, or None for the clip's own length, not {seconds!r}"
            )
        self._length = None if seconds is None else round(seconds * _WHISPER_RATE)
        self._truncate = truncate

    def __call__(self, record: Mapping[str, Any]) -> dict[str, Any]:
        audio = self._clip_of(record)
        length = self._length or len(audio)
        features = current().output(self, "features", (self._bins, length // self._hop), np.float32)
        # Frames that hold only silence are all alike, so they are not transformed.
        reach = min(len(audio) + self._n_fft, length)
        heard, silent = np.split(features, [reach // self._hop], axis=1)
        self._write(audio, reach, _WHISPER_RATE, heard, features.nbytes)
        lowest = max(float(heard.max()) - _WHISPER_DECADES, math.log10(_FLOOR))
        heard.clip(lowest, np.inf, out=heard)
        heard *= 1 / 4
        heard += 1
        silent[...] = lowest / 4 + 1
        return {**record, "features": features}

    def _clip_of(self, record: Mapping[str, Any]) -> Samples:
        audio, rate = waveform_of(record, self), rate_of(record, self)
        if rate != _WHISPER_RATE:
            problem = f"Whisper takes audio at {_WHISPER_RATE} Hz, not {rate} Hz"
            raise current().fatal(
                ValueError(f"{problem}. Resample it with audio.Load(rate={_WHISPER_RATE}).")
            )
        if self._length is None and len(audio) < self._hop:
            raise ValueError(
                "the clip is shorter than one frame of 10 ms. Leave such clips out with .select()."
            )
        if self._length and len(audio) > self._length and not self._truncate:
            raise ValueError(
                f"the clip lasts {len(audio) / rate:.2f} s, past the {self._length / rate:g} s of its "
                "features. Leave such clips out with .select(), or pass LogMel.whisper(truncate=True)."
            )
        return audio[: self._length]


@lru_cache(maxsize=8)
def _filters(bins: int, rate: int, n_fft: int) -> Filters:
    """Triangles of equal area, up to half the rate."""
    top = rate / 2 / _KNEE_HERTZ
    mels = np.linspace(0, _KNEE_MEL * top if top < 1 else _KNEE_MEL + math.log(top) / _LOG_STEP, bins + 2)
    edges = _KNEE_HERTZ * np.where(mels < _KNEE_MEL, mels / _KNEE_MEL, np.exp(_LOG_STEP * (mels - _KNEE_MEL)))
    hertz, corners = np.fft.rfftfreq(n_fft, 1 / rate), sliding_window_view(edges, 3)
    weights = np.array([np.interp(hertz, three, (0, 2 / (three[2] - three[0]), 0)) for three in corners])
    if not weights.any(axis=1).all():
        raise ValueError(
            f"{bins} bins are too many for frames of {n_fft} samples at {rate} Hz: some would be empty. "
            "Use fewer, or longer frames."
        )
    return Filters(weights)
