"""Decodes one clip in full, and says what is wrong with it."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import xxhash

from headrace import audio
from headrace.audio.files import Recording
from headrace.audio.load import DURATION_SLACK
from headrace.check.probes import Facts
from headrace.io import paths

_SILENT = 10 ** (-60 / 20)
# What libsndfile calls the formats that each suffix stands for.
_AUDIO_FORMATS = {".wav": ("WAV", "WAVEX", "RF64"), ".flac": ("FLAC",), ".mp3": ("MP3",), ".opus": ("OGG",)}


class AudioProbe:
    def __init__(self, vocabulary: audio.Vocabulary | None, frame_ms: float) -> None:
        self._load = audio.Load()
        self._vocabulary = vocabulary
        self._frame_ms = frame_ms

    def __call__(self, record: Mapping[str, Any], facts: Facts) -> None:
        path, problems = record["path"], facts.problems
        clip = self._load(record)
        samples, seconds = clip["audio"], len(clip["audio"]) / clip["rate"]
        facts.measures, facts.scratch = (len(samples), clip["rate"]), samples.nbytes
        facts.digest = xxhash.xxh3_64_intdigest(samples.data)
        with Recording(path, record.get("bytes"), header_only=True) as recording:
            if recording.format not in _AUDIO_FORMATS.get(paths.suffix(path), [recording.format]):
                problems.append(("misnamed file", f"{path} is really {recording.format}"))
            present = seconds if "offset" in record else recording.frames / recording.rate
        if present > seconds:
            problems.append(("long clip", f"{path} lasts {present:.2f} s, of which {seconds:.2f} are read"))
        elif (record.get("duration") or 0) - seconds > DURATION_SLACK:
            problems.append(("wrong duration", f"{path} lasts {seconds:.2f} s, not {record['duration']:.2f}"))
        if samples.max() - samples.min() < 2 * _SILENT:
            problems.append(("silence", f"{path} is silent"))
        if isinstance(text := record.get("text"), str):
            self._check_transcript(text, seconds, path, problems)

    def _check_transcript(
        self, text: str, seconds: float, path: str, problems: list[tuple[str, str]]
    ) -> None:
        if not text:
            problems.append(("empty transcript", f"{path} has an empty transcript"))
        if self._vocabulary and (unknown := sorted(c for c in set(text) if c not in self._vocabulary)):
            problems.append(("unknown character", f"the vocabulary lacks {', '.join(map(repr, unknown))}"))
        # CTC needs a frame for each character, and a blank between two that are equal.
        needed = len(text) + sum(a == b for a, b in itertools.pairwise(text))
        if (frames := int(1000 * seconds / self._frame_ms)) < needed:
            has = f"{frames} frames of {self._frame_ms:g} ms"
            problems.append(("short clip", f"{path} has {has}, but its transcript needs {needed}"))
