"""`Load`: from a record to its waveform."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from time import perf_counter
from typing import Any

import numpy as np

from headrace.audio.files import MAX_SECONDS, Recording, library
from headrace.core.context import current
from headrace.core.described import Described
from headrace.core.errors import whole_number
from headrace.core.sizes import MiB

# Times in manifests are rounded, so a segment may overshoot its file by this much. Kaldi allows the same.
_OVERSHOOT_SECONDS = 0.5


class Load(Described):
    """Reads a record's `bytes` or `path`, and sets `audio` (float32, -1 to 1) and `rate`.

    A record with an `offset` is a segment, and only its `duration` is read. Channels are averaged, or
    with `mono=False` kept as (channels, samples). More than `max_seconds` is refused before decoding.
    """

    def __init__(
        self, rate: int | None = None, *, mono: bool = True, max_seconds: float = MAX_SECONDS
    ) -> None:
        self._rate = None if rate is None else whole_number("rate", rate, 1)
        self._mono = mono
        self._max_seconds = max_seconds
        library("soundfile"), library("soxr")

    def __call__(self, sample: Mapping[str, Any] | str | os.PathLike[str]) -> dict[str, Any]:
        if not isinstance(sample, (Mapping, str, os.PathLike)):
            raise TypeError(f"Load takes a path, or a dict with 'path' or 'bytes', not {type(sample)}")
        record: dict[str, Any] = dict(sample) if isinstance(sample, Mapping) else {"path": os.fspath(sample)}
        if "path" not in record and "bytes" not in record:
            raise KeyError(f"Load needs 'path' or 'bytes', but the record has {list(record)}")
        context, began = current(), perf_counter()
        if record.get("bytes") is None:
            context.opens(record["path"])
        with Recording(record.get("path", "the audio"), record.pop("bytes", None)) as recording:
            start, count = self._segment(record, recording)
            rate = self._rate or recording.rate
            size = 4 * count * (1 if self._mono else recording.channels)
            resampled = 0 if rate == recording.rate else math.ceil(size * rate / recording.rate)
            working = (
                size // 2
                + recording.channels * min(8 * count, MiB)
                + (size + 2 * resampled if resampled else 0)
            )
            with context.scratch(0, working, resampled or size):
                audio = recording.read(start, count, self._mono)
                if recording.has_floats and not (math.isfinite(audio.min()) and math.isfinite(audio.max())):
                    raise recording.error("holds a NaN or an infinity")
                decoded = perf_counter()
                context.spent("decode", decoded - began)
                if resampled:
                    audio = np.ascontiguousarray(library("soxr").resample(audio.T, recording.rate, rate).T)
                    context.spent("resample", perf_counter() - decoded)
            if not audio.size:
                raise recording.error(f"is shorter than one sample at {rate} Hz")
        return record | {"audio": audio, "rate": rate}

    def _segment(self, record: Mapping[str, Any], recording: Recording) -> tuple[int, int]:
        rate, frames = recording.rate, recording.frames
        start, count = 0, frames
        if not frames:
            raise recording.error("has no samples")
        if "offset" in record:
            start = round(record["offset"] * rate)
            count = round(record["duration"] * rate) if "duration" in record else frames - start
            if not 0 <= start < frames or count < 1 or start + count > frames + _OVERSHOOT_SECONDS * rate:
                raise recording.error(
                    f"lasts {frames / rate:.3f} s, so it has no segment from {start / rate:.3f} s "
                    f"to {(start + count) / rate:.3f} s"
                )
            count = min(count, frames - start)
        if count > self._max_seconds * rate:
            raise recording.error(
                f"lasts {count / rate:,.0f} s, past the limit of {self._max_seconds:,.0f}. "
                "List segments of it, or pass max_seconds= to Load."
            )
        return start, count
