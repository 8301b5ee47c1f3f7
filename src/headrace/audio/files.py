"""Audio files through libsndfile, whose headers are not taken on trust."""

from __future__ import annotations

import contextlib
import importlib
import io
import os
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.audio.callbacks import CallbackFile
from headrace.audio.channels import BLOCK, Samples, mix
from headrace.audio.containers import chunks, flac, mp3, ogg
from headrace.audio.containers.parts import SMALL, Content, Damaged, Part, PartFile
from headrace.core.errors import printable
from headrace.io.opening import open_header, open_raw
from headrace.io.urls import is_url

MAX_SECONDS = 10 * 3600
_CONTAINERS = {"MP3": mp3, "OGG": ogg, "FLAC": flac, "WAV": chunks, "WAVEX": chunks, "AIFF": chunks}
# Lossy frames lean on earlier ones, and libsndfile's seeks leave the decoder without them.
_LEAD_SECONDS = {"MP3": 2, "OGG": 2}
# A header that promises more samples for each byte of the file than this is checked by decoding.
_BELIEVABLE_SAMPLES_PER_BYTE = 100
# Programs that write to a pipe cannot go back to the header, and leave a size near 2 or 4 GiB in it.
_PLACEHOLDER, _HEADER_SLACK = 0x7F000000, 128
_SHORTFALL = re.compile(r"^\s*(?:data|SSND|Data Size|riff|Riff size)\s*: (\d+) \(should be (\d+)\)", re.M)
_SPHERE_COUNT = re.compile(rb"\nsample_count -i (\d+)")
# The parts of long files, which each of their segments would otherwise look for anew.
_known_parts: dict[tuple[Any, ...], list[Part]] = {}
_MOST_KNOWN = 1024


class AudioError(OSError, ValueError):
    """A file is empty, cut off, damaged, too long or no audio."""


def library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        raise ModuleNotFoundError("reading audio needs two packages: pip install soundfile soxr") from None


class Recording:
    def __init__(self, name: Any, data: bytes | None = None, *, header_only: bool = False) -> None:
        """The file called `name`, unless its `data` are given."""
        self._name = name
        self._soundfile = library("soundfile")
        self._raw: io.RawIOBase | io.BytesIO
        if data is None:
            self._raw, size = open_header(name) if header_only else open_raw(name)
        else:
            self._raw, size = io.BytesIO(data), len(data)
        is_remote = data is None and is_url(name)
        self._callbacks = CallbackFile(self._raw) if is_remote else None
        self._file: Any = None
        # What is open, if not the file as it stands.
        self._part: Part | None = None
        try:
            if not size:
                raise self.error("is empty")
            # By descriptor, so that the content decides the format. libsndfile closes it if it fails.
            self._file = self._opened(
                self._callbacks or (os.dup(self._raw.fileno()) if data is None else self._raw)
            )
            self.rate: int = self._file.samplerate
            self.channels: int = self._file.channels
            self.format: str = self._file.format
            self.subtype: str = self._file.subtype
            # As the header has it, or as libsndfile estimates it.
            self.stated_frames: int = self._file.frames
            self._lengths = self._measure(Content(self._raw, size, is_remote), data is None)
            self.frames = sum(self._lengths.values())
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self) -> Recording:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._file is not None:
            self._file.close()
        self._raw.close()

    @property
    def first_part_frames(self) -> int:
        return next(iter(self._lengths.values()))

    def read(self, start: int, count: int, channel: int | None = None) -> Samples:
        """(channels, count), or (1, count) for one `channel`."""
        if self.channels > 1:
            out, done = np.empty((self.channels if channel is None else 1, count), np.float32), 0
            for block in self._blocks(start, count):
                out[:, done : done + len(block)] = block.T if channel is None else block[:, channel]
                done += len(block)
            return out
        is_short = self.subtype == "PCM_16" and len(self._lengths) == 1  # NumPy converts them sooner
        whole: NDArray[Any] = np.empty((1, count), np.int16 if is_short else np.float32)
        for done, more in self._stretches(start, count):
            self._fill(whole[0, done : done + more], start + done)
        return np.multiply(whole, np.float32(1 / 32768)) if is_short else whole

    def read_mixed(self, start: int, count: int) -> tuple[Samples, bool]:
        """(count,), and whether some channels were inverted for it."""
        if self.channels == 1:
            return self.read(start, count)[0], False
        out = np.empty(count, np.float32)
        with np.errstate(invalid="ignore", over="ignore"):  # whoever reads floats checks them
            return out, mix(lambda: self._blocks(start, count), out)

    def error(self, what: str) -> AudioError:
        return AudioError(f"{printable(self._name)} {what}")

    def _opened(self, source: Any) -> Any:
        with self._decoding("is no audio that libsndfile can read"):
            file = self._soundfile.SoundFile(source)
        # Or soundfile seeks after each read, which costs time and fails where a header overstates.
        file.seekable = lambda: False
        return file

    def _turn_to(self, part: Part | None) -> None:
        if part is not None and part is not self._part:
            self._file.close()
            self._part, self._callbacks = part, CallbackFile(PartFile(self._raw, part))
            self._file = self._opened(self._callbacks)

    @contextlib.contextmanager
    def _decoding(self, problem: str = "is cut off or damaged") -> Iterator[None]:
        try:
            yield
        except self._soundfile.LibsndfileError as error:
            raise self.error(f"{problem} ({error.error_string})") from None
        finally:
            # To libsndfile, a request that failed looks like the end of the file.
            if self._callbacks:
                self._callbacks.raise_failure()

    def _stretches(self, start: int, count: int) -> Iterator[tuple[int, int]]:
        """Seeks in each part that the span reaches, and yields the frames before that and within it."""
        done = 0
        for part, frames in self._lengths.items():
            if start < frames and done < count:
                self._turn_to(part)
                self._seek(start)
                yield done, (more := min(frames - start, count - done))
                done += more
            start = max(start - frames, 0)

    def _blocks(self, start: int, count: int) -> Iterator[Samples]:
        for done, more in self._stretches(start, count):
            for place in range(done, done + more, BLOCK):
                block = np.empty((min(BLOCK, done + more - place), self.channels), np.float32)
                self._fill(block, start + place)
                yield block

    def _fill(self, out: NDArray[Any], start: int) -> None:
        with self._decoding():
            done = self._file.buffer_read_into(out, "int16" if out.itemsize == 2 else "float32")
        if done < len(out):
            end = (start + done) / self.rate
            raise self.error(f"is cut off: it ends at {end:.2f} s, before its header says")

    def _seek(self, start: int) -> None:
        with self._decoding():
            if start or self._file.tell():
                lead = min(start, _LEAD_SECONDS.get(self.format, 0) * self.rate)
                self._file.seek(start - lead)
                while lead and (count := len(self._file.read(min(lead, BLOCK // 16), "float32"))):
                    lead -= count

    def _measure(self, content: Content, is_named: bool) -> dict[Part | None, int]:
        """The frames of each part. None stands for the file as it is."""
        position = self._raw.tell()
        self._require_all_bytes(content)
        parts = self._parts_in(content, is_named)
        self._raw.seek(position)
        if not parts:
            return {None: self._count_frames()}
        first = parts[0]
        if len(parts) == 1 and not first.patch[1] and (first.frames or 0) <= self.stated_frames:
            return {None: first.frames or self._believed_frames(content.size)}
        lengths: dict[Part | None, int] = {}
        for part in parts:
            self._turn_to(part)
            if (other := (self._file.samplerate, self._file.channels)) != (self.rate, self.channels):
                raise self.error(
                    f"joins {self.channels} channel(s) at {self.rate} Hz with {other[1]} at {other[0]} Hz. "
                    "Convert the recordings before joining them."
                )
            lengths[part] = part.frames or self._believed_frames(part.stop - part.start)
        return lengths

    def _parts_in(self, content: Content, is_named: bool) -> list[Part]:
        container = mp3 if self.subtype.startswith("MPEG") else _CONTAINERS.get(self.format)
        if not container:
            return [Part(0, content.size)]
        key = None
        if is_named and content.size > SMALL:
            changed = 0 if content.is_remote else os.fstat(self._raw.fileno()).st_ctime_ns
            key = hash((self._name, content.at(0, 4096))), content.size, changed
            if known := _known_parts.get(key):
                return known
        try:
            parts: list[Part] = container.parts_of(content)
        except Damaged as problem:
            raise self.error(str(problem)) from None
        if key:
            if len(_known_parts) >= _MOST_KNOWN:
                _known_parts.clear()
            _known_parts[key] = parts
        return parts

    def _require_all_bytes(self, content: Content) -> None:
        if shortfall := _SHORTFALL.search(self._file.extra_info):
            stated, present = map(int, shortfall.groups())
            if present + _HEADER_SLACK < stated < _PLACEHOLDER:
                raise self.error(f"is cut off: it has {present:,} of its {stated:,} bytes of audio")
        if self.format == "NIST" and (count := _SPHERE_COUNT.search(content.at(0, 1024))):
            # Some corpora count the samples of all channels.
            stated, present = int(count[1]), self.stated_frames
            if present + _HEADER_SLACK < stated != present * self.channels:
                raise self.error(f"is cut off: it has {present:,} of its {stated:,} samples")

    def _believed_frames(self, size: int) -> int:
        frames: int = self._file.frames
        return (
            self._count_frames() if frames * self.channels > _BELIEVABLE_SAMPLES_PER_BYTE * size else frames
        )

    def _count_frames(self) -> int:
        block, total = np.empty((BLOCK // self.channels + 1, self.channels), np.float32), 0
        with self._decoding():
            while total <= MAX_SECONDS * self.rate and (
                count := self._file.buffer_read_into(block, "float32")
            ):
                total += count
        return total
