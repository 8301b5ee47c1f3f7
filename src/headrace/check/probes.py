"""Decodes one record in full, in a loader's worker, and says what it found."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import xxhash
from PIL import Image

from headrace import audio
from headrace.audio.files import Recording
from headrace.core.context import current
from headrace.core.errors import BudgetError, printable
from headrace.files import paths
from headrace.files.opening import open_raw
from headrace.files.urls import is_url
from headrace.vision.files import Encoded
from headrace.vision.formats import header_of, open_image
from headrace.vision.indexed import decode_part
from headrace.vision.jpeg import Jpeg, UnusualJpeg
from headrace.vision.kernels.types import Area
from headrace.vision.load import MAX_PIXELS
from headrace.vision.pillow import PillowImage

_SILENT = 10 ** (-60 / 20)
_DURATION_SLACK = 0.1
# What libsndfile calls the formats that each suffix stands for.
_AUDIO_FORMATS = {".wav": ("WAV", "WAVEX", "RF64"), ".flac": ("FLAC",), ".mp3": ("MP3",), ".opus": ("OGG",)}


@dataclass
class Facts:
    """`measures` are an image's height and width, or a clip's samples and rate. 0 if it cannot be read."""

    measures: tuple[int, int] = (0, 0)
    digest: int = 0
    # What decoding it takes.
    scratch: int = 0
    problems: list[tuple[str, str]] = field(default_factory=list)


Probe = Callable[[Mapping[str, Any], Facts], None]


def examine(probe: Probe, record: Mapping[str, Any]) -> Facts:
    facts, path = Facts(), record["path"]
    try:
        if not is_url(path) and not os.path.isfile(path):  # a URL's first request tells
            raise FileNotFoundError
        probe(record, facts)
    except (FileNotFoundError, IsADirectoryError):
        facts.problems.append(("missing file", f"there is no file {path}"))
    except BudgetError as error:
        problem = f"{printable(path)} needs a larger budget to be checked: pass --memory. ({error})"
        raise BudgetError(problem) from None
    except (OSError, ValueError) as error:
        if paths.is_storage_fault(path, error):
            raise
        facts.problems.append(("unreadable file", str(error)))
    return facts


def probe_image(record: Mapping[str, Any], facts: Facts) -> None:
    path = record["path"]
    file = Encoded(path)
    try:
        source = open_image(file)
        header = header_of(source)
        if source.height * source.width > MAX_PIXELS:
            raise file.error(f"has {source.width}x{source.height} pixels, past the limit of {MAX_PIXELS:,}")
        try:
            facts.scratch = _decode(source)
        except UnusualJpeg:
            facts.scratch = _decode(PillowImage(file))
    finally:
        file.close()
    facts.measures, facts.digest = header.upright, _digest_of(file)
    named = _image_format_by_suffix(paths.suffix(path))
    if named and named != header.format.replace("MPO", "JPEG"):
        facts.problems.append(("misnamed file", f"{path} is really {header.format}"))
    if header.mode != "RGB":
        facts.problems.append(("odd mode", f"{path} has mode {header.mode}"))
    if header.orientation != 1:
        facts.problems.append(("EXIF rotation", f"{path} has orientation {header.orientation}"))
    stated = tuple(record.get("original_size", (0, 0)))
    if min(stated) > 0 and stated not in (header.stored, header.upright):
        sizes = "{1}x{0}, but its annotation says {3}x{2}".format(*header.stored, *stated)
        facts.problems.append(("wrong size", f"{path} is {sizes}"))


def _decode(source: Jpeg | PillowImage) -> int:
    size, unseen = source.buffer_bytes(1), source.unseen_bytes()
    with current().scratch(size, unseen) as buffer:
        whole = Area(0, source.height, 0, source.width)
        if not (isinstance(source, Jpeg) and decode_part(source, buffer, 1, whole, current())):
            source.decode(buffer, 1, source.height)
    return size + unseen


def _image_format_by_suffix(suffix: str) -> str | None:
    return "JPEG" if suffix in (".jpg", ".jpeg") else Image.registered_extensions().get(suffix)


def _digest_of(file: Encoded) -> int:
    if len(file.data) == file.size:
        return xxhash.xxh3_64_intdigest(file.data)
    digest = xxhash.xxh3_64()
    with open_raw(file.name)[0] as whole:
        while chunk := whole.read(1 << 18):
            digest.update(chunk)
    return digest.intdigest()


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
        if expected := _AUDIO_FORMATS.get(paths.suffix(path)):
            with Recording(path, header_only=True) as recording:
                if recording.format not in expected:
                    problems.append(("misnamed file", f"{path} is really {recording.format}"))
        if abs(seconds - record["duration"]) > _DURATION_SLACK:
            kind = "long clip" if seconds > record["duration"] else "wrong duration"
            problems.append((kind, f"{path} lasts {seconds:.2f} s, not {record['duration']:.2f}"))
        if samples.max() - samples.min() < 2 * _SILENT:
            problems.append(("silence", f"{path} is silent"))
        if (text := record.get("text")) is not None:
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
