"""Audio files through libsndfile, whose headers are not taken on trust."""

from __future__ import annotations

import importlib
import io
import os
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.audio.callbacks import CallbackFile
from headrace.core.errors import printable
from headrace.files.opening import open_header, open_raw
from headrace.files.urls import is_url

Samples = NDArray[np.float32]

MAX_SECONDS = 10 * 3600
_BLOCK = 1 << 16
# Lossy frames lean on earlier ones, and libsndfile's seeks leave the decoder without them.
_LEAD_SECONDS = {"MP3": 2, "OGG": 2}
# A header that promises more samples for each byte of the file than this is checked by decoding.
_BELIEVABLE_SAMPLES_PER_BYTE = 100
# Programs that write to a pipe cannot go back to the header, and leave a size near 2 or 4 GiB in it.
_PLACEHOLDER, _HEADER_SLACK = 0x7FFF0000, 128
_SHORTFALL = re.compile(r"^\s*data\s*: (\d+) \(should be (\d+)\)", re.MULTILINE)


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
        self._soundfile = soundfile = library("soundfile")
        self._raw: io.RawIOBase | io.BytesIO
        self._remote: CallbackFile | None = None
        if data is None:
            self._raw, size = open_header(name) if header_only else open_raw(name)
            self._remote = CallbackFile(self._raw) if is_url(name) else None
        else:
            self._raw, size = io.BytesIO(data), len(data)
        try:
            if not size:
                raise self.error("is empty")
            # By descriptor, so that the content decides the format. libsndfile closes it if it fails.
            source = self._remote or (os.dup(self._raw.fileno()) if data is None else self._raw)
            self._file = soundfile.SoundFile(source)
        except soundfile.LibsndfileError as error:
            self._raw.close()
            self._raise_storage_failure()
            raise self.error(f"is no audio that libsndfile can read ({error.error_string})") from None
        except BaseException:
            self._raw.close()
            raise
        # Or soundfile seeks after each read, which costs time and fails where a header overstates.
        self._file.seekable = lambda: False
        self.rate: int = self._file.samplerate
        self.channels: int = self._file.channels
        self.frames: int = self._file.frames
        self.format: str = self._file.format
        self.has_floats = self._file.subtype in ("FLOAT", "DOUBLE")
        try:
            self._raise_storage_failure()
            self._check_length(size)
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self) -> Recording:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()
        self._raw.close()

    def read(self, start: int, count: int, mono: bool) -> Samples:
        """(count,) with the channels averaged, or (channels, count). Lossy formats may give a few less."""
        out = np.empty(count if mono else (self.channels, count), np.float32)
        done = 0
        try:
            if start or self._file.tell():
                self._seek(start)
            if self.channels == 1 and self._file.subtype == "PCM_16":  # NumPy converts them sooner
                whole = np.empty(count, np.int16)
                done = self._file.buffer_read_into(whole, "int16")
                np.multiply(whole, np.float32(1 / 32768), out=out.reshape(-1))
            elif self.channels == 1:
                done = self._file.buffer_read_into(out.reshape(-1), "float32")
            while self.channels > 1 and done < count:
                block = self._file.read(min(_BLOCK, count - done), "float32")
                if not len(block):
                    break
                out[..., done : done + len(block)] = sum(block.T) / self.channels if mono else block.T
                done += len(block)
        except self._soundfile.LibsndfileError as error:
            raise self.error(f"is cut off or damaged ({error.error_string})") from None
        finally:
            self._raise_storage_failure()
        # An MP3 without a table of contents states only an estimate of its length.
        if done < count and (not done or self.format != "MP3" or self._has_mp3_frame_count()):
            raise self.error(
                f"is cut off: it ends at {(start + done) / self.rate:.2f} s, before its header says"
            )
        return out if done == count else out[..., :done].copy()

    def error(self, what: str) -> AudioError:
        return AudioError(f"{printable(self._name)} {what}")

    def _raise_storage_failure(self) -> None:
        """To libsndfile, a request that failed looks like the end of the file."""
        if self._remote:
            self._remote.raise_failure()

    def _seek(self, start: int) -> None:
        lead = min(start, _LEAD_SECONDS.get(self.format, 0) * self.rate)
        self._file.seek(start - lead)
        while lead and (count := len(self._file.read(min(lead, _BLOCK // 16), "float32"))):
            lead -= count

    def _check_length(self, size: int) -> None:
        if shortfall := _SHORTFALL.search(self._file.extra_info):
            stated, present = map(int, shortfall.groups())
            if present + _HEADER_SLACK < stated < _PLACEHOLDER:
                raise self.error(f"is cut off: it has {present:,} of its {stated:,} bytes of audio")
        if self.frames * self.channels > _BELIEVABLE_SAMPLES_PER_BYTE * size:
            self.frames = self._count_frames()

    def _count_frames(self) -> int:
        block, total = np.empty((_BLOCK // self.channels + 1, self.channels), np.float32), 0
        try:
            while total <= MAX_SECONDS * self.rate and (
                count := self._file.buffer_read_into(block, "float32")
            ):
                total += count
        except self._soundfile.LibsndfileError as error:
            raise self.error(f"is cut off or damaged ({error.error_string})") from None
        finally:
            self._raise_storage_failure()
        return total

    def _has_mp3_frame_count(self) -> bool:
        self._raw.seek(0)
        start = self._raw.read(1 << 12) or b""
        return b"Xing" in start or b"Info" in start
