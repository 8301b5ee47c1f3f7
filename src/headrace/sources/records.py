"""Records held in a few arrays, not in a Python object each."""

from __future__ import annotations

import os
from array import array
from typing import Any

from headrace.core.errors import printable


class Strings:
    """Many strings in one buffer."""

    def __init__(self) -> None:
        self._bytes = bytearray()
        self._ends = array("q", [0])

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, index: int) -> str:
        return self._bytes[self._ends[index] : self._ends[index + 1]].decode("utf-8", "surrogatepass")

    def append(self, text: str) -> None:
        self._bytes += text.encode("utf-8", "surrogatepass")
        self._ends.append(len(self._bytes))


class ImageRecords:
    """Paths under a root, with their labels if they have any, and their lines if a list gave them."""

    def __init__(self, root: str, list_file: str | None = None) -> None:
        self._root = root
        self._list_file = list_file
        self.paths = Strings()
        self.labels = array("q")
        self.lines = array("I")
        self.classes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> dict[str, Any]:
        path = self.path_of(index)
        return {"path": path, "label": self.labels[index]} if self.labels else {"path": path}

    def path_of(self, index: int) -> str:
        return os.path.join(self._root, self.paths[index])

    def describe_record(self, index: int) -> str:
        path = self.path_of(index)
        return printable(f"{self._list_file} line {self.lines[index]} ({path})" if self._list_file else path)
