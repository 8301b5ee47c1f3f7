"""Turns a shard's files into records."""

from __future__ import annotations

import io
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from headrace.core.errors import printable
from headrace.sources.shards.archive import Archive
from headrace.text.findings import excerpt
from headrace.text.numbers import as_integer
from headrace.text.reader import BLANKS, decoder_for
from headrace.text.table import AUDIO_SUFFIXES, IMAGE_SUFFIXES

# The first of these that a sample has is its `bytes`.
_MEDIA = {suffix[1:]: rank for rank, suffix in enumerate((*IMAGE_SUFFIXES, *AUDIO_SUFFIXES))}
_RENAMED = {"cls": "label", "class": "label", "txt": "text", "transcript": "text"}
_OWN_FIELDS = ("path", "key", "bytes", "shard")
# One archive may hold a whole set. If it was packed in no order, its first keys show that.
_MOST_REMEMBERED = 10_000


def samples_in(archive: Archive) -> Iterator[tuple[str, dict[str, tuple[str, bytes]]]]:
    """Each key, with its files' names and contents by suffix."""
    seen: set[str] = set()
    for key, group in itertools.groupby(_keyed(archive), lambda member: member[0]):
        members = [member[1:] for member in group]
        files = {suffix: (name, content) for suffix, name, content in members}
        if len(files) < len(members):
            raise archive.error(f"holds one of {printable(key)}'s files twice")
        if key in seen:
            raise archive.error(
                f"has the files of {printable(key)} in several places. They must follow one another: "
                "pack with tar --sort=name."
            )
        if len(seen) < _MOST_REMEMBERED:
            seen.add(key)
        yield key, files
    if archive.has_files and not seen:
        raise archive.error("holds no samples: no file in it is named like 0001.jpg")


def record_of(
    archive: Archive, key: str, files: dict[str, tuple[str, bytes]], encoding: str | None
) -> dict[str, Any]:
    media = [suffix for suffix in files if suffix in _MEDIA]
    if not media and len(named := [suffix for suffix in files if suffix.rpartition(".")[2] in _MEDIA]) == 1:
        media = named
    record: dict[str, Any] = {"key": key}
    if media:
        name, content = files.pop(min(media, key=lambda suffix: _MEDIA.get(suffix, 0)))
        record["path"], record["bytes"] = f"{archive.name}/{name}", content
    else:  # `Load` would look for a `path` on disk
        record["shard"] = archive.name
    for suffix, (name, content) in files.items():
        if (field := _RENAMED.get(suffix, suffix)) in record or field in _OWN_FIELDS:
            raise archive.error(f"holds {printable(name)}, which would be a second field {field!r}")
        try:
            record[field] = _value_of(field, content, encoding)
        except Exception as error:  # NumPy raises many types for a damaged header
            raise archive.error(
                f"holds {printable(name)}, which cannot be read: {printable(error)}"
            ) from None
    return record


def _keyed(archive: Archive) -> Iterator[tuple[str, str, str, bytes]]:
    for name, content in archive.members():
        folder, slash, own = name.removeprefix("./").rpartition("/")
        stem, _, suffix = own.partition(".")
        is_metadata = name.startswith("__") and name.partition("/")[0].endswith("__")
        # Such as README, and the ._ twins that macOS adds.
        if stem and suffix and not is_metadata:
            yield folder + slash + stem, suffix.lower(), name.removeprefix("./"), content


def _value_of(field: str, content: bytes, encoding: str | None) -> Any:
    kind = _RENAMED.get(last := field.rpartition(".")[2], last)
    if kind == "label":
        if content.isdigit() and len(content) < 19:
            return int(content)
        if (label := as_integer(text := _text_of(content, encoding))) is None:
            raise ValueError(f"the label {excerpt(text, 40)!r} is no integer")
        return label
    if kind in ("text", "json"):  # samples' objects seldom have the same fields to be batched by
        return _text_of(content, encoding)
    return np.lib.format.read_array(io.BytesIO(content), allow_pickle=False) if kind == "npy" else content


def _text_of(content: bytes, encoding: str | None) -> str:
    try:
        text = decoder_for(encoding).decode(content, True)
    except UnicodeError:
        advice = "Pass encoding=, such as 'gbk' or 'cp1252'."
        raise ValueError(f"it is no {encoding or 'utf-8'} text. {advice}") from None
    return text.replace("\r\n", "\n").replace("\r", "\n").strip(BLANKS)
