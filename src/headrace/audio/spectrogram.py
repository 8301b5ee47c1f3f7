"""`Spectrogram`: magnitudes of the short-time Fourier transform."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace.audio.frames import (
    BLOCK_BYTES,
    OneRate,
    centre,
    frame_blocks,
    frame_count,
    magnitudes,
    waveform_of,
)
from headrace.core.context import current
from headrace.core.described import Described
from headrace.core.errors import one_of, whole_number
from headrace.core.protocols import Stage

# Each is this constant, less the rest of 1 times a cosine.
_WINDOWS = {"hamming": 0.54, "hann": 0.5, "rectangular": 1.0}


class Spectrogram(Described, Stage):
    """Sets `features` to float32 (n_fft // 2 + 1, frames), from centred frames `hop` samples apart.

    `log` takes log(1 + magnitude). `normalize` brings the waveform, and then the features, to mean 0 and
    deviation 1 over the utterance. `pad` is how the ends are extended: "constant" or "reflect".
    """

    is_built_in = True

    def __init__(
        self,
        n_fft: int = 320,
        hop: int = 160,
        *,
        window: str = "hamming",
        log: bool = True,
        normalize: bool = True,
        pad: str = "constant",
    ) -> None:
        self._n_fft = whole_number("n_fft", n_fft, 2)
        self._hop = whole_number("hop", hop, 1)
        one_of("window", window, tuple(_WINDOWS))
        one_of("pad", pad, ("constant", "reflect"))
        level, turn = _WINDOWS[window], 2 * np.pi * np.arange(n_fft) / n_fft
        self._window = (n_fft * (level - (1 - level) * np.cos(turn))).astype(np.float32)
        self._log = log
        self._normalize = normalize
        self._reflects = pad == "reflect"
        self._one_rate = OneRate()

    def __call__(self, record: Mapping[str, Any]) -> dict[str, Any]:
        audio, margin = waveform_of(record, self), self._n_fft // 2
        self._one_rate.require(record, self)
        shape = margin + 1, frame_count(len(audio) + 2 * margin, self._n_fft, self._hop)
        kept = audio.nbytes + 4 * shape[0] * shape[1]
        with current().scratch(0, 2 * audio.nbytes + min(BLOCK_BYTES, 16 * kept), kept):
            padded, scale = np.empty(len(audio) + 2 * margin, np.float32), 1.0
            padded[:margin] = padded[-margin:] = 0
            if self._normalize:
                scale = centre(audio, padded[margin:-margin])
            else:
                padded[margin:-margin] = audio
            if self._reflects:
                padded = np.pad(padded[margin:-margin], margin, "reflect")
            features, window = np.empty(shape, np.float32), self._window * scale
            for columns, frames in frame_blocks(padded, self._n_fft, self._hop):
                np.add(magnitudes(frames * window, self._n_fft).T, int(self._log), out=features[:, columns])
            if self._log:
                np.log(features, out=features)  # log1p is not vectorised on every processor
            if self._normalize:
                features *= centre(features, features)
        return {**record, "features": features}
