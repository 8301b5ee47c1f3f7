"""Which of a shard's files make up a sample.

WebDataset's files share their name up to the first dot, as 7.jpg and 7.seg.png do. Folders that were simply
packed often have dots within the names, as in img.v1.0007.jpg.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

import numpy as np

from headrace.core.errors import printable
from headrace.parsing.table import AUDIO_SUFFIXES, IMAGE_SUFFIXES
from headrace.sources.shards.archive import Archive, Place, Unread

KeyEnd = Literal["first dot", "last dot"]

_LOOKED_AT, _RECENT = 64, 8192
_MEDIA = frozenset(suffix[1:] for suffix in (*IMAGE_SUFFIXES, *AUDIO_SUFFIXES))
_DIGIT = re.compile(r"\d")
_ROBOFLOW = re.compile(r"(^|\.)rf\.[0-9a-f]+(?=\.|$)", re.IGNORECASE)
# What goes on a name rather than naming a field, as 0007 and 5s_clip do, but cam2 does not.
_NUMBERED = re.compile(r"(^|\.)\d|\d{3}")
# Fields that look like that all the same.
_VIEW = re.compile(r"\d\d?|\d+(k|khz|hz|x|px|p|d)|[a-z]+_?(128|224|256|384|512|1024)", re.IGNORECASE)
_ADVICE = 'If the dots are part of the names, pass key="last dot"; if they name fields, key="first dot".'


class File(NamedTuple):
    """In a/7.seg.png, the stem is a/7, the middle is seg and the ending is png."""

    stem: str
    middle: str
    ending: str
    name: str
    content: bytes | Unread
    # Where the archive goes on after it.
    end: Place | None


class Sample(NamedTuple):
    key: str
    # By what follows the key in their names.
    files: dict[str, File]
    # Where reading could start and still find the same samples after this one, if it could.
    end: Place | None


class NeedsStart(Exception):
    """Which sample a file belongs to depends on the names before the place where reading began."""


class Keys:
    """All of a shard's keys so far, in 8 bytes each."""

    def __init__(self) -> None:
        self._recent: set[int] = set()
        self._older = np.empty(0, np.int64)

    def __bool__(self) -> bool:
        return bool(self._recent)

    def __contains__(self, key: str) -> bool:
        if (digest := hash(key)) in self._recent or not len(self._older):
            return digest in self._recent
        return bool(self._older[int(self._older.searchsorted(digest)) % len(self._older)] == digest)

    def add(self, key: str) -> None:
        if len(self._recent) >= _RECENT:
            recent = np.sort(np.fromiter(self._recent, np.int64))
            self._older, self._recent = (
                np.insert(self._older, self._older.searchsorted(recent), recent),
                set(),
            )
        self._recent.add(hash(key))


def samples_in(archive: Archive, end: KeyEnd | None = None) -> Iterator[Sample]:
    seen = Keys()
    for stem, run in itertools.groupby(_files_in(archive), lambda file: file.stem):
        # A run that is cut up is judged by its start, so it cannot be entered in its middle.
        samples = _samples_of(archive, stem, run, end, seen)
        can_enter = isinstance(samples, list) or end == "last dot"
        for key, members in samples:
            files = {file.name[len(key) + 1 :].lower(): file for file in members}
            if len(files) < len(members):
                raise archive.error(f"holds one of {printable(key)}'s files twice")
            if key in seen:
                advice = f" {_ADVICE}" if not end and any("." in suffix for suffix in files) else ""
                raise archive.error(
                    f"has the files of {printable(key)} in several places. They must follow one another: "
                    f"pack with tar --sort=name.{advice}"
                )
            seen.add(key)
            yield Sample(key, files, members[-1].end if can_enter else None)
    if archive.has_files and not seen and not archive.start.offset:
        raise archive.error("holds no samples: no file in it is named like 0001.jpg")


def _files_in(archive: Archive) -> Iterator[File]:
    for name, content in archive.members():
        folder, slash, own = name.removeprefix("./").rpartition("/")
        stem, _, suffix = own.partition(".")
        is_metadata = name.startswith("__") and name.partition("/")[0].endswith("__")
        # Such as README, and the ._ twins that macOS adds.
        if stem and suffix and not is_metadata:
            middle, _, ending = suffix.rpartition(".")
            yield File(
                folder + slash + stem, middle, ending.lower(), name.removeprefix("./"), content, archive.place
            )


def _samples_of(
    archive: Archive, stem: str, run: Iterator[File], end: KeyEnd | None, seen: Keys
) -> Iterable[tuple[str, list[File]]]:
    """A run of files that share a stem may be the whole shard, so it is judged by its start if it can be."""
    if end == "last dot":
        return ((key, list(files)) for key, files in itertools.groupby(run, _up_to_last_dot))
    start = list(itertools.islice(run, _LOOKED_AT))
    middles = {file.middle for file in start}
    if archive.start.offset and len(start) == 1 and start[0].middle and not end:
        raise NeedsStart
    if end or middles == {""} or (len(start) == 1 and stem not in seen):
        return [(stem, [*start, *run])]
    if len(middles) == 1 and (_NUMBERED.search(start[0].middle) or not _has_number(stem)):
        return _by_number(itertools.chain(start, run))
    if ("" not in middles or len(start) == _LOOKED_AT) and _are_names(stem, middles - {""}):
        return _by_number(itertools.chain(start, run))
    if doubt := _file_in_doubt(stem, files := [*start, *run]):
        raise archive.error(
            f"holds {printable(doubt.name)}, which may be a sample or a part of one. {_ADVICE}"
        )
    return [(stem, files)]


def _are_names(stem: str, middles: set[str]) -> bool:
    """Samples are told apart by numbers, so if the stem has none, those that follow it are the name's."""
    if any(map(_ROBOFLOW.search, middles)):
        return True
    return not _has_number(stem) and all(map(_NUMBERED.search, middles))


def _file_in_doubt(stem: str, files: list[File]) -> File | None:
    media = [file for file in files if file.ending in _MEDIA]
    described = {file.middle for file in files if file.ending not in _MEDIA}
    # Each of these has a label or a text of its own, as a sample does.
    complete = [file for file in media if file.middle in described]
    if len({file.middle for file in complete}) > 1:
        for file in complete:
            if _NUMBERED.search(file.middle) or (file.middle and not _has_number(stem)):
                return file
    if len(media) < 2 or not all(file.middle for file in files):
        return None
    return next((f for f in media if _NUMBERED.search(f.middle) and not _VIEW.fullmatch(f.middle)), None)


def _by_number(files: Iterable[File]) -> Iterator[tuple[str, list[File]]]:
    """A key ends with its last number, unless all its files go on alike."""
    for key, group in itertools.groupby(files, _up_to_last_number):
        members = list(group)
        yield _up_to_last_dot(members[0]) if len({file.middle for file in members}) == 1 else key, members


def _up_to_last_number(file: File) -> str:
    ends = [found.end() for found in re.finditer(r"[^.]+", file.middle) if _NUMBERED.search(found[0])]
    ends += [found.end() for found in _ROBOFLOW.finditer(file.middle)]
    return f"{file.stem}.{file.middle[: max(ends)]}" if ends else _up_to_last_dot(file)


def _up_to_last_dot(file: File) -> str:
    return file.name.rpartition(".")[0]


def _has_number(stem: str) -> bool:
    return bool(_DIGIT.search(stem.rpartition("/")[2]))
