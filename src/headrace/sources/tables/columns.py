"""Which columns are read, whether all files agree on them, and which fields they become."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from headrace.adapters import layout
from headrace.core.errors import printable, without_credentials
from headrace.sources.tables.files import TableFile, error_in

# Where pandas keeps an index that has no name.
_INDEX = re.compile(r"__index_level_\d+__")


@dataclass(frozen=True)
class Fields:
    columns: tuple[str, ...]
    # The columns that become "bytes" and "label".
    media: str | None
    label: str | None
    classes: tuple[str, ...]
    # "Image" or "Audio", if the files say which `media` is.
    kind: str | None
    # The columns of images and recordings, `media` perhaps among them.
    files: tuple[str, ...]

    def record_of(self, row: dict[str, Any], file: TableFile, number: int) -> dict[str, Any]:
        if self.label:
            row["label"] = row.pop(self.label)
        for column in self.files:
            if column != self.media and row[column]:
                row[column] = layout.file_in(column, row[column])
        if self.media is None:
            return row
        if self.media in self.files and "path" in row:
            row["path_column"] = row.pop("path")
        value = row.pop(self.media)
        data, path = (value["bytes"], value["path"]) if isinstance(value, dict) else (value, None)
        if data is None and path:  # the row only names its file
            return row | {"path": path, "bytes": None}
        return row | {"path": row.get("path") or path or file.place_of(number), "bytes": data or b""}


class Agreement:
    """Holds each file to the first."""

    def __init__(self, name: str, schema: Any, columns: Sequence[str] | None, media: str | None) -> None:
        self._first, self._is_chosen = printable(without_credentials(name)), columns is not None
        wanted = _names_in(schema) if columns is None else [*columns, *filter(None, [media])]
        self._columns = tuple(dict.fromkeys(wanted))
        if not self._columns:
            raise error_in(name, "has no columns")
        self._require_columns(name, schema)
        # With the file that it is from. A column that is all null has no type yet.
        self._types = {column: (schema.field(column).type, self._first) for column in self._columns}
        self._features = _features_in(schema)
        self._media = media

    def check(self, name: str, schema: Any) -> None:
        self._require_columns(name, schema)
        advice = "Write the files alike, or leave that column out with columns=."
        if not self._is_chosen and (extra := [n for n in _names_in(schema) if n not in self._columns]):
            raise error_in(name, f"has a column {extra[0]!r}, which {self._first} lacks. {advice}")
        features = _features_in(schema)
        for column, (expected, origin) in self._types.items():
            own = schema.field(column).type
            if not _agree(own, expected):
                raise error_in(name, f"has {column!r} as {own}, but {origin} has it as {expected}. {advice}")
            if str(own).count("null") < str(expected).count("null"):
                self._types[column] = own, printable(without_credentials(name))
            ours, theirs = _classes_in(features.get(column)), _classes_in(self._features.get(column))
            if ours and theirs and ours != theirs:
                raise error_in(
                    name,
                    f"has other classes in {column!r} than {self._first}, so one label would mean two "
                    "things. Open them apart, relabel one in a map, and join them with hr.mix.",
                )
            if ours and not theirs:
                self._features[column] = features[column]

    def fields(self) -> Fields:
        media, label = self._media_column(), self._label_column()
        if media not in (None, "bytes") and "bytes" in self._columns:
            raise ValueError(
                f"{self._first} has a column 'bytes', which {media!r} would replace. "
                "Leave it out with columns=."
            )
        classes = _classes_in(self._features.get(label or ""))
        return Fields(self._columns, media, label, classes, self._kind_of(media or ""), tuple(self._files()))

    def _require_columns(self, name: str, schema: Any) -> None:
        for column in self._columns:
            if (count := schema.names.count(column)) > 1:
                raise error_in(name, f"has {count} columns named {column!r}")
            if not count:
                whose = "" if self._is_chosen else f", which {self._first} has"
                raise error_in(name, f"has no column {column!r}{whose}. Its columns are {schema.names}.")

    def _kind_of(self, column: str) -> str | None:
        feature = self._features.get(column)
        return feature.get("_type") if isinstance(feature, dict) else None

    def _media_column(self) -> str | None:
        if (chosen := self._media) is not None:
            kind = self._types[chosen][0] if chosen in self._types else None
            if kind is None or not (is_file(kind) or is_binary(kind)):
                has = "is none of them" if kind is None else f"is {kind}"
                raise ValueError(
                    f"media= names a column of files' bytes in {self._first}, but {chosen!r} {has}"
                )
            return chosen
        return layout.chosen(self._files(), layout.USUAL_MEDIA)

    def _files(self) -> list[str]:
        return [
            column
            for column, (kind, _) in self._types.items()
            if is_file(kind) and self._kind_of(column) in (None, "Image", "Audio")
        ]

    def _label_column(self) -> str | None:
        found = [column for column in self._columns if _classes_in(self._features.get(column))]
        if "label" in self._columns:
            return "label" if "label" in found else None
        return found[0] if len(found) == 1 else None


def is_binary(kind: Any) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def is_text(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_list(kind: Any) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def is_file(kind: Any) -> bool:
    """As `datasets` stores an image or a recording."""
    return bool(pa.types.is_struct(kind)) and sorted(field.name for field in kind) == ["bytes", "path"]


def _agree(one: Any, other: Any) -> bool:
    """Whether their values are alike in Python."""
    one, other = (kind.value_type if pa.types.is_dictionary(kind) else kind for kind in (one, other))
    if one == other or pa.null() in (one, other):
        return True
    if is_list(one) and is_list(other):
        return _agree(one.value_type, other.value_type)
    if pa.types.is_struct(one) and pa.types.is_struct(other):
        ours, theirs = ({field.name: field.type for field in kind} for kind in (one, other))
        return ours.keys() == theirs.keys() and all(_agree(ours[name], theirs[name]) for name in ours)
    return any(test(one) and test(other) for test in (is_binary, is_text))


def _names_in(schema: Any) -> list[str]:
    return [name for name in schema.names if not _INDEX.fullmatch(name)]


def _features_in(schema: Any) -> dict[str, Any]:
    """What `datasets` says of each column."""
    try:
        return dict(json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"])
    except (KeyError, TypeError, ValueError):
        return {}


def _classes_in(feature: Any) -> tuple[str, ...]:
    is_label = isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    return tuple(map(str, feature.get("names") or ())) if is_label else ()
