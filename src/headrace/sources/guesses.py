"""Trying the places where files may be.

Storage may refuse to speak of places outside the data, so a refusal counts only if no guess is right.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from headrace.core.errors import add_note
from headrace.io import paths
from headrace.io.urls import is_url

# Of the names that are tried in a remote folder: at first, and at most where each costs a request.
_FEW, _MOST = 4, 256


def first_found(guesses: Iterable[str], is_there: Callable[[str], bool] = paths.isfile) -> str | None:
    refusal = None
    for guess in guesses:
        try:
            if is_there(guess):
                return guess
        except PermissionError as error:
            refusal = refusal or error
    if refusal:
        raise refusal
    return None


def first_holding(folders: Sequence[str], names: Sequence[str]) -> str | None:
    """The first folder that has one of these files."""
    if not any(map(is_url, folders)):
        return next((f for f in folders if any(paths.isfile(paths.join(f, name)) for name in names)), None)

    def has_one_of(folder: str, most: int) -> bool:
        files = [paths.join(folder, name) for name in names]
        if most > _FEW and paths.can_list(folder):
            paths.list_ahead(map(paths.dirname, files))
        else:
            files = files[:: len(files) // (most + 1) + 1]
        paths.look_ahead(files)
        return first_found(files) is not None

    try:
        found = first_found(folders, lambda folder: has_one_of(folder, _FEW))
    except PermissionError:
        found = None  # it comes up again below
    try:
        return found or first_found(folders, lambda folder: has_one_of(folder, _MOST))
    except PermissionError as error:
        add_note(error, "The files were found in no other likely folder. To say where they are, pass root=.")
        raise


def first_of_each(guesses: Sequence[Sequence[str]], ask: Callable[[list[str]], None]) -> list[str | None]:
    """For each row, its first file that exists. `ask` makes the requests for a column at once."""
    open_rows = list(guesses)
    for column in range(max(map(len, guesses), default=0)):
        open_rows = [row for row in open_rows if column < len(row)]
        ask([row[column] for row in open_rows])
        open_rows = [row for row in open_rows if not paths.may_be_read(row[column])]
    return [first_found(row) for row in guesses]
