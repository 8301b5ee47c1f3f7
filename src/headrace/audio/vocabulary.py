"""`Vocabulary`: transcripts to token ids and back."""

from __future__ import annotations

import ast
import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from headrace.audio.frames import field_of
from headrace.core.described import Described
from headrace.core.protocols import Stage
from headrace.core.tensors import as_numpy
from headrace.io import paths
from headrace.parsing.findings import bad_input, line_error
from headrace.parsing.reader import read_text

Split = Callable[[str], Iterable[str]]

_SPACES = ("<space>", "\u2581", "|")


class Vocabulary(Described, Stage):
    """Sets `tokens` to the int64 ids of a record's `text`. A token's id is its place in the list.

    `tokens` is a list, or a file: a Python or JSON list, a JSON object of ids, or one token on each line.
    What is not in it is an error, or becomes the token `unknown`. `split` cuts a text into characters.
    """

    is_built_in = True

    def __init__(
        self,
        tokens: Sequence[str] | str | os.PathLike[str],
        unknown: str | None = None,
        *,
        split: Split = list,
        encoding: str | None = None,
    ) -> None:
        is_file = isinstance(tokens, (str, os.PathLike))
        self.tokens: tuple[str, ...] = tuple(_read(os.fspath(tokens), encoding) if is_file else tokens)  # type: ignore[arg-type]
        if not self.tokens or not all(isinstance(token, str) for token in self.tokens):
            raise ValueError(f"a vocabulary is a list of strings, not {repr(self.tokens)[:80]}")
        self._ids = {token: number for number, token in enumerate(self.tokens)}
        if len(self._ids) < len(self.tokens):
            twice = next(token for i, token in enumerate(self.tokens) if self._ids[token] != i)
            raise ValueError(f"the vocabulary has {twice!r} twice, so its id is unclear")
        if unknown is not None and unknown not in self._ids:
            raise ValueError(f"unknown={unknown!r} must be one of the vocabulary's tokens")
        self._unknown = None if unknown is None else self._ids[unknown]
        self._split = split
        self._spelled = list(self.tokens)
        if " " not in self._ids and (space := next((s for s in _SPACES if s in self._ids), None)):
            self._ids[" "] = self._ids[space]
            self._spelled[self._ids[space]] = " "

    @classmethod
    def build(
        cls,
        transcripts: Iterable[str | Mapping[str, Any]],
        reserved: Sequence[str] = ("<blank>",),
        unknown: str | None = None,
        *,
        split: Split = list,
    ) -> Vocabulary:
        """`reserved`, `unknown`, and then every token of these texts or records, sorted."""
        first = dict.fromkeys([*reserved, *([] if unknown is None else [unknown])])
        found: set[str] = set()
        for item in transcripts:
            found.update(split(item if isinstance(item, str) else item["text"]))
        return cls([*first, *sorted(found - first.keys())], unknown, split=split)

    def wrapped(self) -> list[Any]:
        return [self._split]

    def description(self) -> Any:
        """A file's name would not show that its tokens have changed."""
        return self.tokens, self._unknown, self._split

    def __len__(self) -> int:
        return len(self.tokens)

    def __contains__(self, token: str) -> bool:
        return token in self._ids

    def __call__(self, record: Mapping[str, Any]) -> dict[str, Any]:
        return {**record, "tokens": self.encode(field_of(record, "text", self, "a source with transcripts"))}

    def encode(self, text: str) -> NDArray[np.int64]:
        ids = [self._ids.get(token, self._unknown) for token in self._split(text)]
        if None in ids:
            missing = next(token for token in self._split(text) if token not in self._ids)
            raise ValueError(
                f"{missing!r} in {text[:80]!r} is not in the vocabulary. "
                "Add it, or choose a token for such cases with Vocabulary(..., unknown=)."
            )
        return np.array(ids, np.int64)

    def decode(self, ids: ArrayLike, blank: int | None = None) -> str:
        """With `blank`, as CTC's best path: repeats are merged, and then blanks removed."""
        numbers = as_numpy(ids)
        if numbers.ndim != 1 or (numbers.size and not 0 <= numbers.min() <= numbers.max() < len(self)):
            raise ValueError(f"decode takes one row of ids from 0 to {len(self) - 1}, without its padding")
        row = numbers.tolist()
        if blank is not None:
            row = [number for number, _ in itertools.groupby(row) if number != blank]
        return ("" if self._split is list else " ").join(self._spelled[number] for number in row)

    def save(self, file: str | os.PathLike[str]) -> None:
        """As a JSON list."""
        Path(file).write_text(json.dumps(self.tokens, ensure_ascii=False, indent=0), encoding="utf-8")


@paths.remembering()
def _read(file: str, encoding: str | None) -> Sequence[Any]:
    text = read_text(file, encoding)
    body = text.strip()
    if re.match(r"""[\[{]\s*u?['"]""", body) and body[-1:] in ("]", "}"):
        parsed = _literal(file, body)
        return _in_order(file, list(parsed.items())) if isinstance(parsed, dict) else parsed
    # A line of one space is a token, and an empty line in the middle would shift every later id.
    written = text.rstrip("\n").split("\n")
    lines = [line.strip() or line[:1] for line in written]
    pairs = [_token_and_id(line) for line in written if line]
    if all(len(pair) == 2 and re.fullmatch("[0-9]{1,9}", pair[1]) for pair in pairs):
        return _in_order(file, [(token, int(number)) for token, number in pairs])
    for number, line in enumerate(lines, 1):
        if not line or len(line.split()) > 1:
            raise line_error(file, number, "one token, or a token and its id on every line", line)
    return lines


def _token_and_id(line: str) -> list[str]:
    parts = line.strip().rsplit(None, 1)
    return [line[0], *parts] if len(parts) == 1 and line[0].isspace() else parts


def _literal(file: str, text: str) -> Any:
    """Only literals are read: nothing in the file is run."""
    for parse in (json.loads, ast.literal_eval):
        try:
            if isinstance(parsed := parse(text), (list, dict)):
                return parsed
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    raise bad_input(file, 0, "is no plain Python or JSON list of tokens")


def _in_order(file: str, pairs: list[tuple[Any, Any]]) -> list[Any]:
    by_id = {number: token for token, number in pairs if isinstance(number, int)}
    if sorted(by_id) != list(range(len(pairs))):
        raise bad_input(
            file, 0, f"the ids of its {len(pairs)} tokens must be 0 to {len(pairs) - 1}, each once"
        )
    return [by_id[number] for number in range(len(pairs))]
