"""What the feature ops share: their input, and its frames a few at a time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from headrace.audio.channels import Samples
from headrace.core.context import current
from headrace.core.errors import printable
from headrace.core.tensors import as_numpy

# So many values are transformed at once: their temporaries stay small, whatever the clip's length.
_BLOCK_VALUES = 1 << 18
BLOCK_BYTES = 24 * _BLOCK_VALUES
# What subtracting the mean may leave of a constant.
_ROUNDING = 3e-7


def field_of(record: Any, name: str, op: object, maker: str) -> Any:
    if not isinstance(record, Mapping) or name not in record:
        found = list(record) if isinstance(record, Mapping) else type(record).__name__
        raise KeyError(
            f"{type(op).__name__} needs a record with {name!r}, not {found}: put {maker} before it"
        )
    return record[name]


def rate_of(record: Any, op: object) -> int:
    return int(field_of(record, "rate", op, ".map(audio.Load())"))


def waveform_of(record: Any, op: object, *, channels: bool = False) -> Samples:
    """(samples,), or with `channels` also (channels, samples)."""
    audio = as_numpy(field_of(record, "audio", op, ".map(audio.Load())"))
    if not 1 <= audio.ndim <= 1 + channels or not audio.size or audio.dtype.kind != "f":
        wanted = "floats of (samples,) or (channels, samples)" if channels else "one channel of floats"
        raise ValueError(f"{type(op).__name__} takes {wanted}, not {audio.dtype} of shape {audio.shape}")
    return np.ascontiguousarray(audio, np.float32)


class OneRate:
    """For an op whose features mean other frequencies at another sample rate."""

    def __init__(self) -> None:
        self._first: dict[str, Any] = {}

    def require(self, record: Mapping[str, Any], op: object) -> None:
        if (rate := record.get("rate")) is None:
            return
        first, name = self._first.setdefault("clip", (int(rate), record.get("path", "an earlier clip")))
        if first != int(rate):
            clips = f"{record.get('path', 'this clip')} is at {int(rate)} Hz, and {name} at {first} Hz"
            problem = f"{type(op).__name__} would give features that do not match: {printable(clips)}"
            raise current().fatal(ValueError(f"{problem}. Resample them with audio.Load(rate=)."))


def frame_count(samples: int, length: int, hop: int) -> int:
    return 1 + (samples - length) // hop


def frame_blocks(
    audio: Samples, length: int, hop: int, values: int = _BLOCK_VALUES
) -> Iterator[tuple[slice, Samples]]:
    """Read-only views of (frames, length), and which frames they are."""
    count, step = frame_count(len(audio), length, hop), max(values // length, 1)
    frames = as_strided(audio, (count, length), (4 * hop, 4), writeable=False)
    for start in range(0, count, step):
        yield slice(start, start + step), frames[start : start + step]


def magnitudes(frames: Samples, n_fft: int) -> Samples:
    """Of each frame's transform, divided by `n_fft`: without that, NumPy would work in double precision."""
    result: Samples = np.abs(np.fft.rfft(frames, n_fft, norm="forward"))
    return result


def centre(values: Samples, out: Samples) -> float:
    """Write them less their mean. Returns what scales that to deviation 1, or 0 if they are constant."""
    np.subtract(values, float(values.sum()) / values.size, out=out)
    flat = out.reshape(-1)
    parts = (flat[start : start + _BLOCK_VALUES] for start in range(0, len(flat), _BLOCK_VALUES))
    deviation = (sum(float(np.einsum("i,i->", part, part)) for part in parts) / len(flat)) ** 0.5
    return 1 / deviation if deviation > _ROUNDING else 0.0
