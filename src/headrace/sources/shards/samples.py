"""Turns a sample's files into a record."""

from __future__ import annotations

import io
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace.core.errors import printable
from headrace.parsing.reader import BLANKS, decoder_for
from headrace.parsing.table import AUDIO_SUFFIXES, IMAGE_SUFFIXES
from headrace.sources.class_numbers import ClassNumbers
from headrace.sources.shards.archive import Archive
from headrace.sources.shards.keys import File

# The first of these that a sample has is its `bytes`.
_MEDIA = {suffix[1:]: rank for rank, suffix in enumerate((*IMAGE_SUFFIXES, *AUDIO_SUFFIXES))}
_JPEG = "jpg", "jpeg", "jpe", "jfif"
_RENAMED = {"cls": "label", "class": "label", "txt": "text", "transcript": "text"}
_OWN_FIELDS = ("path", "key", "bytes", "shard")


@dataclass(frozen=True)
class RecordMaker:
    media: str | None
    classes: ClassNumbers
    encoding: str | None

    def __call__(self, archive: Archive, key: str, files: dict[str, File]) -> dict[str, Any]:
        record: dict[str, Any] = {"key": key}
        if suffix := self._media_in(archive, key, files):
            file = files.pop(suffix)
            record["path"], record["bytes"] = f"{archive.name}/{file.name}", archive.content_of(file.content)
        else:  # `Load` would look for a `path` on disk
            record["shard"] = archive.name
        for suffix, file in files.items():
            if (field := _RENAMED.get(suffix, suffix)) in record or field in _OWN_FIELDS:
                raise archive.error(f"holds {printable(file.name)}, which would be a second field {field!r}")
            try:
                record[field] = self._value_of(file.ending, archive.content_of(file.content))
            except Exception as error:  # NumPy raises many types for a damaged header
                raise archive.error(
                    f"holds {printable(file.name)}, which cannot be read: {printable(error)}"
                ) from None
        if self.classes.classes and "label" not in record:
            record["label"] = self._label_by_folder(archive, key)
        return record

    def _media_in(self, archive: Archive, key: str, files: dict[str, File]) -> str | None:
        if self.media:
            return self.media if self.media in files else None
        media = sorted((suffix for suffix in files if suffix in _MEDIA), key=_MEDIA.__getitem__)
        if not media:
            named = [suffix for suffix, file in files.items() if file.ending in _MEDIA]
            return named[0] if len(named) == 1 else None
        # Masks and depths are never JPEGs. Among other formats, nothing tells them from the picture.
        others = [suffix for suffix in media[1:] if f".{suffix}" in IMAGE_SUFFIXES]
        if others and (media[0] not in _JPEG or others[0] in _JPEG):
            raise archive.error(
                f"has {printable(key)} as both .{media[0]} and .{others[0]}. "
                f'Say which is the image: pass media="{media[0]}" or "{others[0]}".'
            )
        return media[0]

    def _value_of(self, ending: str, content: bytes) -> Any:
        kind = _RENAMED.get(ending, ending)
        if kind == "label":
            return self.classes.of(self._text_of(content))
        if kind in ("text", "json"):  # samples' objects seldom have the same fields to be batched by
            return self._text_of(content)
        if kind == "npy":
            return np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
        return content

    def _text_of(self, content: bytes) -> str:
        try:
            text = decoder_for(self.encoding).decode(content, True)
        except UnicodeError:
            text = None
        if text is None or "\0" in text:
            advice = "Pass encoding=, such as 'gbk', 'cp1252' or 'utf-16-le'."
            raise ValueError(f"it is no {self.encoding or 'utf-8'} text. {advice}")
        return text.replace("\r\n", "\n").replace("\r", "\n").strip(BLANKS)

    def _label_by_folder(self, archive: Archive, key: str) -> int:
        for folder in reversed(key.split("/")[:-1]):
            if (label := self.classes.named(folder)) is not None:
                return label
        raise archive.error(f"holds {printable(key)}, which has no .cls file and no folder among classes=")
