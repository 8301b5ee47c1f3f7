"""Where the columns of a Hugging Face set go in a record."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

USUAL_MEDIA = "image", "audio"
_DISPLACED = {"bytes": "bytes_column", "path": "path_column"}


def is_a(value: Any, module: str, name: str) -> bool:
    """Give a module that only the library has: a program may have a `datasets` package of its own."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


class Layout:
    def __init__(self, features: Mapping[str, Any] | None) -> None:
        """Without features, only a column's usual name and its value show that it is a file."""
        self._is_declared, features = features is not None, features or {}
        self.media = _columns_of(features, "Image", "Audio") if self._is_declared else list(USUAL_MEDIA)
        self._images = _columns_of(features, "Image")
        self._main = chosen(self.media, USUAL_MEDIA)
        label = chosen(_columns_of(features, "ClassLabel"), ("label",))
        self._label = label if label == "label" or "label" not in features else None
        self.classes: tuple[str, ...] = tuple(features[self._label].names) if self._label else ()

    def record_of(self, row: Mapping[str, Any]) -> dict[str, Any]:
        record = {"label" if name == self._label else name: value for name, value in row.items()}
        files = {name: file_in(name, row[name]) for name in self.media if _is_file(row.get(name))}
        record |= files
        main = self._main if self._is_declared else next(iter(files), None)
        if main is None or main not in row:
            return record
        if main in files or row[main] is None:
            # `Load` must not take another column for the file, even where this one is empty.
            file = record.pop(main) or {}
            return file | {_DISPLACED.get(name, name): value for name, value in record.items()}
        if main in self._images and "image" not in record:  # an earlier step of the set's has decoded it
            record["image"] = record.pop(main)
        return record

    def changes(self) -> str:
        """For messages, since a function may ask for a column by its old name."""
        moves = [f"{self._main!r} is in 'bytes' and 'path'"] if self._main else []
        moves += [f"{self._label!r} is in 'label'"] if self._label not in (None, "label") else []
        return " and ".join(moves)


def undecoded(dataset: Any, media: list[str]) -> Any:
    for name in media:
        dataset = dataset.cast_column(name, type(dataset.features[name])(decode=False))
    return dataset


def _columns_of(features: Mapping[str, Any], *kinds: str) -> list[str]:
    return [name for name, one in features.items() if any(is_a(one, "datasets.features", k) for k in kinds)]


def chosen(columns: list[str], usual: tuple[str, ...]) -> str | None:
    return columns[0] if len(columns) == 1 else next((name for name in usual if name in columns), None)


def _is_file(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {"bytes", "path"}


def file_in(column: str, value: dict[str, Any]) -> dict[str, Any]:
    """Bytes without a name still get a `path`, for messages and to batch with those that have one."""
    if value["bytes"] is not None:
        return {"bytes": value["bytes"], "path": value["path"] or f"<{column}>"}
    return {"path": value["path"]} if value["path"] else {}
