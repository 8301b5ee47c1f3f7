"""Records held in a few arrays, not in a Python object each."""

from __future__ import annotations

import os
from array import array
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.errors import printable
from headrace.core.protocols import Source
from headrace.io.paths import join
from headrace.io.urls import is_url

StrPath = str | os.PathLike[str]


class Strings:
    """Many strings in one buffer."""

    def __init__(self) -> None:
        self._bytes = bytearray()
        self._ends = array("q", [0])

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, index: int) -> str:
        return self._bytes[self._ends[index] : self._ends[index + 1]].decode("utf-8", "surrogatepass")

    def has_urls(self) -> bool:
        return b"://" in self._bytes

    def append(self, text: str) -> None:
        self._bytes += text.encode("utf-8", "surrogatepass")
        self._ends.append(len(self._bytes))

    def extend(self, encoded: bytes, lengths: NDArray[np.int64]) -> None:
        self._ends.frombytes((len(self._bytes) + np.cumsum(lengths)).tobytes())
        self._bytes += encoded


class Records(Source):
    """Paths under a root, with their lines if a list gave them."""

    def __init__(self, root: str, list_file: str | None = None) -> None:
        self.root = root
        self.list_file = list_file
        self.paths = Strings()
        self.lines = array("I")
        self.read_info = {}

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {"path": self.path_of(index)}

    def add_path(self, path: str, line: int = 0) -> None:
        """A path from a list may have been written on Windows."""
        self.paths.append(path.replace("\\", "/") if self.list_file else path)
        self.lines.append(line)

    def path_of(self, index: int) -> str:
        return join(self.root, self.paths[index])

    def is_remote(self) -> bool:
        """Whether any of its files may be."""
        return is_url(self.root) or self.paths.has_urls()

    def place_of(self, index: int) -> tuple[str, int]:
        """The file and line that give this record."""
        return (self.list_file, self.lines[index]) if self.list_file else (self.path_of(index), 0)

    def describe_record(self, index: int) -> str:
        path = self.path_of(index)
        return printable(f"{self.list_file} line {self.lines[index]} ({path})" if self.list_file else path)


class ImageRecords(Records):
    def __init__(self, root: str, list_file: str | None = None) -> None:
        super().__init__(root, list_file)
        self.labels = array("q")
        self.texts = Strings()

    @property
    def has_class_names(self) -> bool:
        """Labels that are mostly unique are texts to recognise."""
        return bool(self.classes) and not (self.texts and 2 * len(self.classes) > len(self))

    def __getitem__(self, index: int) -> dict[str, Any]:
        record: dict[str, Any] = {"path": self.path_of(index)}
        if self.labels:
            record["label"] = self.labels[index]
        if self.texts:
            record["text"] = self.texts[index]
        return record


class MaskRecords(Records):
    def __init__(self, root: str, list_file: str | None = None) -> None:
        super().__init__(root, list_file)
        self.mask_paths = Strings()

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {"path": self.path_of(index), "mask": join(self.root, self.mask_paths[index])}

    @property
    def mask_classes(self) -> int:
        """How many ids a mask may have. 0 if that is unknown."""
        return len(self.classes)

    def add_pair(self, image: str, mask: str, line: int = 0) -> None:
        self.add_path(image, line)
        self.mask_paths.append(mask.replace("\\", "/") if self.list_file else mask)

    def is_remote(self) -> bool:
        return super().is_remote() or self.mask_paths.has_urls()
