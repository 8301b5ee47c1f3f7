"""`Load`: from a record to its waveform."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from numbers import Integral, Real
from time import perf_counter
from typing import Any

import numpy as np

from headrace.audio.channels import Samples
from headrace.audio.files import MAX_SECONDS, AudioError, Recording, library
from headrace.core.context import current
from headrace.core.described import Described
from headrace.core.errors import whole_number
from headrace.core.protocols import Stage
from headrace.core.sizes import MiB
from headrace.io import watching

# Times in manifests are rounded, so a segment may overshoot its file by this much. Kaldi allows the same.
_OVERSHOOT_SECONDS = 0.5
# A duration that is this near to the file's stands for all of it.
DURATION_SLACK = 0.1
# Lossy codecs and mixing overshoot 1, but not this far.
_LOUDEST = 8
_FLOATS = "FLOAT", "DOUBLE"
_UNBOUNDED = (*_FLOATS, "VORBIS", "OPUS", "MPEG")

Sample = Mapping[str, Any] | str | os.PathLike[str]


class Load(Described, Stage):
    """Reads a record's `bytes` or `path`, and sets `audio` (float32, -1 to 1) and `rate`.

    A record's `offset`, `duration` and `channel` say which part is read. Channels are averaged, or with
    `mono=False` kept as (channels, samples). More than `max_seconds` is refused before decoding.
    Files that store floats are divided by `full_scale`.
    """

    is_built_in = True

    def __init__(
        self,
        rate: int | None = None,
        *,
        mono: bool = True,
        max_seconds: float = MAX_SECONDS,
        full_scale: float = 1,
    ) -> None:
        if not 0 < full_scale < math.inf:
            raise ValueError(f"full_scale must be a positive number, such as 32768, not {full_scale!r}")
        self._rate = None if rate is None else whole_number("rate", rate, 1)
        self._mono = mono
        self._max_seconds = max_seconds
        self._full_scale = full_scale
        library("soundfile"), library("soxr")

    def __call__(self, sample: Sample) -> dict[str, Any]:
        return self.excerpt(sample, math.inf, 0)

    def excerpt(self, sample: Sample, seconds: float, place: float) -> dict[str, Any]:
        """Reads only that much of the clip. `place` goes from 0 for its start to 1 for its end."""
        record, context, began = _record_of(sample), current(), perf_counter()
        if record.get("bytes") is None:
            watching.opens(record["path"])
        with Recording(record.get("path", "the audio"), record.pop("bytes", None)) as recording:
            (start, count), channel = self._span(record, recording), _channel_of(record, recording)
            if seconds * recording.rate < count:
                wanted = math.ceil(seconds * recording.rate)
                start, count = start + round(place * (count - wanted)), wanted
            rate = self._rate or recording.rate
            size = 4 * count * (1 if self._mono or channel is not None else recording.channels)
            resampled = 0 if rate == recording.rate else math.ceil(size * rate / recording.rate)
            working = _decoding_bytes(recording, count, size) + (size + 2 * resampled if resampled else 0)
            with context.scratch(0, working, resampled or size):
                audio, _ = self._decode(recording, start, count, channel)
                decoded = perf_counter()
                context.spent("decode", decoded - began)
                if resampled:
                    audio = np.ascontiguousarray(library("soxr").resample(audio.T, recording.rate, rate).T)
                    context.spent("resample", perf_counter() - decoded)
            if not audio.size:
                raise recording.error(f"is shorter than one sample at {rate} Hz")
        return record | {"audio": audio, "rate": rate}

    def outdates_cache_1(self, record: Sample) -> bool:
        """The header tells, except for channels that may cancel and samples that may be out of range."""
        record = _record_of(record)
        try:
            with Recording(
                record.get("path", "the audio"), record.get("bytes"), header_only=True
            ) as recording:
                start, count = self._span(record, recording)
                is_cut = "offset" not in record and count < recording.frames
                is_longer = start + count > min(recording.stated_frames, recording.first_part_frames)
                if is_cut or is_longer or _channel_of(record, recording) is not None:
                    return True
                if not (self._mono and recording.channels > 1) and not recording.subtype.startswith(
                    _UNBOUNDED
                ):
                    return False
                size = 4 * count * (1 if self._mono else recording.channels)
                with current().scratch(0, size + _decoding_bytes(recording, count, size)):
                    return self._decode(recording, start, count, None)[1]
        except AudioError:
            return True

    def _decode(
        self, recording: Recording, start: int, count: int, channel: int | None
    ) -> tuple[Samples, bool]:
        """The samples, and whether some channels were inverted for them."""
        if self._mono and channel is None:
            audio, is_inverted = recording.read_mixed(start, count)
        else:
            audio, is_inverted = recording.read(start, count, channel)[0 if self._mono else ...], False
        if recording.subtype.startswith(_UNBOUNDED):
            scale = self._full_scale if recording.subtype in _FLOATS else 1
            peak = max(-float(audio.min()), float(audio.max()))
            if not math.isfinite(peak):
                raise recording.error("holds a NaN or an infinity. Write it again, or leave it out.")
            if peak > _LOUDEST * scale:
                advice = (
                    "If the set's floats are on the scale of 16 bits, pass Load(full_scale=32768)."
                    if recording.subtype in _FLOATS
                    else "Encode it again, from samples within that range."
                )
                raise recording.error(
                    f"reaches {peak:,.0f}, but audio lies within \u00b1{scale:,g}. {advice}"
                )
            if scale != 1:
                audio /= scale
        return audio, is_inverted

    def _span(self, record: Mapping[str, Any], recording: Recording) -> tuple[int, int]:
        rate, frames = recording.rate, recording.frames
        start, count, duration = 0, frames, record.get("duration")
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
        elif isinstance(duration, Real) and 0 < float(duration) * rate < frames - DURATION_SLACK * rate - 0.5:
            count = max(round(float(duration) * rate), 1)
            _require_meant(recording, count)
        if count > self._max_seconds * rate:
            raise recording.error(
                f"lasts {count / rate:,.0f} s, past the limit of {self._max_seconds:,.0f}. "
                "List segments of it, or pass max_seconds= to Load."
            )
        return start, count


def _record_of(sample: Sample) -> dict[str, Any]:
    if not isinstance(sample, (Mapping, str, os.PathLike)):
        raise TypeError(f"Load takes a path, or a dict with 'path' or 'bytes', not {type(sample)}")
    record: dict[str, Any] = dict(sample) if isinstance(sample, Mapping) else {"path": os.fspath(sample)}
    if "path" not in record and "bytes" not in record:
        raise KeyError(f"Load needs 'path' or 'bytes', but the record has {list(record)}")
    return record


def _channel_of(record: Mapping[str, Any], recording: Recording) -> int | None:
    """None if there is nothing to pick."""
    if not isinstance(channel := record.get("channel"), Integral) or channel < 0 or recording.channels == 1:
        return None
    if int(channel) >= recording.channels:
        raise recording.error(f"has {recording.channels} channels, counted from 0, so no channel {channel}")
    return int(channel)


def _require_meant(recording: Recording, count: int) -> None:
    """A program that wrote a manifest may have believed a wrong header."""
    if abs(count - recording.stated_frames) <= recording.rate / 100:
        raise recording.error(
            f"lasts {recording.frames / recording.rate:.2f} s, but its record has the "
            f"{count / recording.rate:.2f} s that its wrong header gives. Remove the duration, or add an "
            "offset of 0 to cut it there."
        )


def _decoding_bytes(recording: Recording, count: int, size: int) -> int:
    return size // 2 + (recording.channels + 1) * min(12 * count, MiB)
