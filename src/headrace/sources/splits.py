"""Training, validation and test sets: their names, and the class numbers that they share."""

from __future__ import annotations

import contextlib
import os
import re
from array import array
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from headrace.io import paths
from headrace.parsing.findings import BadInput, Finding, bad_input, collecting, excerpt, note_reading, refuse
from headrace.sources.folders import Listing

_TRAINING = ("train", "training", "trainval")
_VALIDATION = ("val", "valid", "validation", "validate", "dev", "eval", "evaluation")
_TEST = ("test", "testing")
_FILLER = "(?:data)?set|data|list|images?|imgs?|labels?|split"
# A word of its own, as in flowers_val, val2017, flowersVal and testset, but not in valley or latest.
_WORD = re.compile(
    rf"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:{'|'.join(sorted(_TRAINING + _VALIDATION + _TEST)[::-1])})"
    rf"(?:(?![A-Za-z])|(?<=[a-z])(?=[A-Z])|(?=(?i:{_FILLER})))"
)
_LIST_SUFFIX = re.compile(r"\.(txt|csv|tsv|list|lst)$")
_FOLDERS_UP = 3


def number_as_in_training(
    path: str,
    classes: tuple[str, ...],
    labels: array[int],
    classes_of: Callable[[str], Sequence[str]],
    advice: str = "",
) -> tuple[str, ...]:
    """If `path` has a training set beside it that has all its classes, renumber `labels` in place.

    Returns the classes that `labels` then index. `classes_of` reads a training set's, whose own faults
    are passed over. `advice` is added to the error for sets that share only some classes.
    """
    if not classes or not labels:
        return classes
    if not (training := (namesake := training_set_beside(path)) or _only_training_set_beside(path)):
        return classes
    settles = "Pass the same classes= to both, or classes=() to number this set by itself."
    try:
        with collecting() as collected:
            known = tuple(classes_of(training))
    except ValueError as error:
        if not namesake:  # such as train_log.txt
            return classes
        problem = f"is numbered as its training set, which cannot be read ({error}). {settles}"
        raise bad_input(path, 0, problem) from None
    for file in collected.files_read:
        note_reading(file)
    numbers, view = {name: number for number, name in enumerate(known)}, np.frombuffer(labels, np.int64)
    used = [classes[label] for label in np.unique(view[view >= 0]).tolist()]
    lacking = [name for name in used if name not in numbers]
    if known == classes or len(lacking) == len(used):
        return classes
    if lacking:
        some = ", ".join(repr(excerpt(name, 40)) for name in lacking[:5]) + ", ..." * (len(lacking) > 5)
        problem = f"has classes that the training set {training} lacks ({some}), so their numbers differ."
        refuse(BadInput(Finding("unknown class", path, 0, f"{problem} {settles} {advice}".rstrip())))
        return classes
    view[view >= 0] = np.array([numbers.get(name, -1) for name in classes], np.int64)[view[view >= 0]]
    return known


def training_set_beside(path: str) -> str | None:
    """The file or folder that is named like this validation or test set, but for training."""
    if paths.without_query(path) != path:  # a signature opens one object
        return None
    path = paths.abspath(path)
    is_there = paths.isdir if paths.isdir(path) else paths.isfile
    for guess in _counterparts(path, _FOLDERS_UP):
        # Storage may refuse to speak of what it does not have, and nobody trains on what it refuses.
        with contextlib.suppress(PermissionError):
            if is_there(guess):
                return guess
    return None


def _only_training_set_beside(path: str) -> str | None:
    """As train_aug.txt is for val.txt, and train.csv for test_public.csv."""
    name = paths.basename(path := paths.abspath(path))
    if not _words(name) or _is_training(name) or not paths.can_list(path):
        return None
    is_folder, found = paths.isdir(path), []
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        for other, other_is_folder in paths.entries(paths.dirname(path)):
            is_alike = other_is_folder if is_folder else paths.suffix(other) == paths.suffix(name)
            found += [other] * (is_alike and "train" in other.lower() and _is_training(other))
    return paths.join(paths.dirname(path), found[0]) if len(found) == 1 else None


def splits_among(names: Sequence[str]) -> list[str]:
    """The folders that are the splits of one set, training first. Beside `car`, `train` is a class."""
    named = [name for name in names if _words(name)]
    paired = {_rest(n) for n in named if _is_training(n)} & {_rest(n) for n in named if not _is_training(n)}
    are_related = len(set(map(_rest, named))) == 1 or len(set(map(_is_training, named))) == 2
    if paired or (len(named) == len(names) and are_related):
        return sorted(
            (name for name in named if not paired or any(_rest(name).startswith(rest) for rest in paired)),
            key=lambda name: (not _is_training(name), _words(name)[0] in _TEST, name),
        )
    return []


def split_named(split: str, names: Sequence[str]) -> str | None:
    """That name, or else the only one that means the same, as valid and val2017 do for val."""
    if split in names:
        return split
    alike = next((words for words in (_TRAINING[:2], _VALIDATION, _TEST) if split.lower() in words), ())
    found = [name for name in splits_among(names) if _words(name)[0] in alike]
    return found[0] if len(found) == 1 else None


def split_folder(folder: str, split: str) -> str | None:
    name = split_named(split, Listing(folder, ()).entries()[1])
    return paths.join(folder, name) if name else None


def require_one_split(folder: str) -> None:
    if len(splits := splits_among(Listing(folder, ()).entries()[1])) > 1:
        raise bad_input(
            folder, 0, f"holds the splits {', '.join(splits)}: pass split={splits[0]!r}, or another"
        )


def folder_of_split(folder: str, split: str) -> str:
    if not (found := split_folder(folder, split)):
        names = Listing(folder, ()).folders()
        some = ", ".join(splits_among(names) or names[:8]) or "no folders"
        raise bad_input(folder, 0, f"has no split {split!r}, but {some}")
    return found


def _counterparts(path: str, levels: int) -> Iterator[str]:
    folder, name = paths.dirname(path), paths.basename(path)
    if folder == path or (_words(name) and set(_words(name)) <= set(_TRAINING)):
        return
    yield from _renamed_in(folder, name)
    for other in _counterparts(folder, levels - 1) if levels else ():
        yield from _renamed_in(other, name)
        yield paths.join(other, name)


def _renamed_in(folder: str, name: str) -> Iterator[str]:
    """With a word for training in place of its own, or else the one training set that is named much alike."""
    held_out = [word for word in _WORD.finditer(name) if word[0].lower() not in _TRAINING]
    for word in reversed(held_out):
        case = str.upper if word[0].isupper() else str.title if word[0].istitle() else str.lower
        for training in _TRAINING:
            yield paths.join(folder, name[: word.start()] + case(training) + name[word.end() :])
    if held_out and not _is_training(name) and paths.can_list(folder):
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            others = (other for other, _ in paths.entries(folder) if "train" in other.lower())
            alike = [other for other in others if _is_training(other) and _rest(other) == _rest(name)]
            yield from [paths.join(folder, alike[0])] if len(alike) == 1 else []


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def _is_training(name: str) -> bool:
    return any(word in _TRAINING for word in _words(name))


def _rest(name: str) -> str:
    """What the splits of one set have in common: val_list.txt and train2017.csv give the same."""
    stem, suffix = os.path.splitext(_LIST_SUFFIX.sub(".txt", _WORD.sub(" ", name).lower()))
    return re.sub(rf"{_FILLER}|\b[a-d]$|[\W\d_]", "", stem.replace("_", " ")) + suffix
