"""Labels that are numbers or class names."""

from __future__ import annotations

import os
import re
from array import array
from collections.abc import Iterable, Sequence

import numpy as np

from headrace.io import paths
from headrace.parsing.findings import bad_input, excerpt, line_error
from headrace.parsing.numbers import as_integer, is_number
from headrace.sources.class_file import read_class_file
from headrace.sources.folders import folder_of

Classes = Sequence[str] | str | os.PathLike[str] | None

_CLASS_FILES = ("label_list.txt", "classes.txt", "obj.names")


def are_numbers(labels: Iterable[str]) -> bool:
    """Whether most of these are, so that a stray name among them is a fault."""
    votes = [all(map(is_number, re.split(r"[\s,;|]+", label.strip(",;| ")))) for label in labels if label]
    return 2 * sum(votes) >= len(votes)


def class_names(classes: Classes, *folders: str, encoding: str | None = None) -> tuple[str, ...]:
    """From the user's list or file, or else from a file of a usual name in one of `folders`."""
    if classes is None:
        files = [paths.join(folder, name) for folder in folders for name in _CLASS_FILES]
        paths.fetch_ahead(files, guessed=True)
        classes = next(filter(paths.isfile, files), ())
    if isinstance(classes, (str, os.PathLike)):
        file, names = os.fspath(classes), read_class_file(os.fspath(classes), encoding)
    else:
        file, names = "classes=", [str(name) for name in classes]
    if len(set(names)) < len(names):
        twice = next(name for i, name in enumerate(names) if name in names[:i])
        raise bad_input(file, 0, f"names the class {twice!r} twice")
    return tuple(names)


def beside(file: str) -> list[str]:
    """The folder to look for class names in, unless a signature opens that file alone."""
    return [folder_of(file)] if paths.without_query(file) == file else []


class Labels:
    """Names are numbered as in `classes` or, without any, in sorted order."""

    def __init__(self, numeric: bool, classes: tuple[str, ...] = ()) -> None:
        self._numeric = numeric
        self._given = classes
        self._numbers = {name: number for number, name in enumerate(classes)}

    def number_of(self, label: str, file: str, line: int, text: str, expected: str) -> int:
        """Provisional, until `settle`."""
        if not label:
            raise line_error(file, line, expected, text)
        if self._numeric:
            number = (
                int(label) if label.isascii() and label.isdigit() and len(label) < 19 else as_integer(label)
            )
            if number is None:
                raise line_error(
                    file, line, expected, text, f"The label {excerpt(label, 40)!r} is no integer."
                )
            if self._given and not 0 <= number < len(self._given):
                advice = "Pass the right classes=, or () for none."
                raise bad_input(
                    file, line, f"label {number} is past the {len(self._given)} classes. {advice}"
                )
            return number
        if self._given and label not in self._numbers:
            some = ", ".join(self._given[:8]) + ", ..." * (len(self._given) > 8)
            raise bad_input(
                file, line, f"{excerpt(label, 80)!r} is none of the classes ({some}). Pass classes=."
            )
        return self._numbers.setdefault(label, len(self._numbers))

    def settle(self, labels: array[int]) -> tuple[str, ...]:
        """Renumber `labels` in place, and return the classes."""
        if self._numeric or self._given or not labels:
            return self._given
        names = sorted(self._numbers)
        final = np.empty(len(names), np.int64)
        final[[self._numbers[name] for name in names]] = np.arange(len(names))
        view = np.frombuffer(labels, np.int64)
        view[:] = final[view]
        return tuple(names)
