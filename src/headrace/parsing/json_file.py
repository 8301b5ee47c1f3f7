"""A JSON file's outer arrays, one element at a time. The standard library parses each element.

`json.load` needs many times a large file's size in memory. ijson gives no line numbers, and refuses the NaN
and the integers past 64 bits that Python writes.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from headrace.parsing.findings import BadInput, bad_input
from headrace.parsing.reader import BLANKS, read_chunks

LONGEST_VALUE = 1 << 26
# A longer value is measured before it is parsed, since its objects take many times its size.
_SHORT_VALUE = 1 << 20
_SPACE = re.compile(f"[{BLANKS}]*")
_DECODER = json.JSONDecoder(strict=False)
_TOO_DEEP = "values are nested past the limit of about 1,000 levels"


def parse_line(file: str, number: int, line: str) -> Any:
    try:
        return _DECODER.decode(line)
    except json.JSONDecodeError as error:
        raise bad_input(file, number, f"is no JSON: {error.msg} (column {error.colno})") from None
    except (RecursionError, ValueError) as error:
        raise bad_input(
            file, number, _TOO_DEEP if isinstance(error, RecursionError) else str(error)
        ) from None


class JsonReader:
    def __init__(self, file: str, encoding: str | None) -> None:
        self._file = file
        self._chunks = read_chunks(file, encoding)
        self._text = ""
        self._at = self._counted = 0
        self._line = 1

    def keys(self) -> Iterator[str]:
        """Of the object that starts here. The caller takes each key's value before the next."""
        for _ in self._members("{", "}"):
            if not isinstance(key := self.value(), str):
                raise self._error("expected a name in quotes")
            self._take(":")
            yield key

    def elements(self) -> Iterator[tuple[int, Any]]:
        """Of the array that starts here, each with its line."""
        for _ in self._members("[", "]"):
            yield self._line_here(), self.value()

    def values(self) -> Iterator[tuple[int, Any]]:
        """Values that follow one another to the end of the file, each with its line."""
        while self.peek():
            yield self._line_here(), self.value()

    def skip(self) -> None:
        if self.peek() == "[":
            for _ in self.elements():
                pass
        else:
            self.value()

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                near_the_end = error.pos > len(self._text) - 16 or error.msg.startswith("Unterminated")
                if not (near_the_end and self._read_more()):
                    self._at = error.pos
                    raise self._error(error.msg + ". Is the file cut off?" * near_the_end) from None
            except (RecursionError, ValueError) as error:
                raise self._error(_TOO_DEEP if isinstance(error, RecursionError) else str(error)) from None
            else:
                # A number may go on in the next chunk.
                if end < len(self._text) - 2 or not self._read_more():
                    self._at = end
                    return value

    def peek(self) -> str:
        """The next character that is not blank, or "" at the end."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def require_end(self) -> None:
        if self.peek():
            raise self._error("expected the end of the file")

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        self._take(opening)
        while self.peek() != closing:
            yield
            if self.peek() != closing:
                self._take(",")
        self._at += 1

    def _take(self, expected: str) -> None:
        if (found := self.peek()) != expected:
            raise self._error(
                f"expected {expected!r}, but " + (f"found {found!r}" if found else "the file ends")
            )
        self._at += 1

    def _read_more(self) -> bool:
        held = length = len(self._text) - self._at
        more, nesting = [], _Nesting()
        is_open = held > _SHORT_VALUE and nesting.stays_open(self._text[self._at :])
        for _, chunk in self._chunks:
            more.append(chunk)
            is_open = is_open and nesting.stays_open(chunk)
            length += len(chunk)
            if (length if is_open else held) > LONGEST_VALUE:
                raise self._error(f"one value is longer than the limit of {LONGEST_VALUE:,} characters")
            if not is_open and length >= 2 * held:  # doubling keeps a value from being parsed too often
                break
        if more:
            self._line_here()
            self._text, self._at, self._counted = "".join([self._text[self._at :], *more]), 0, 0
        return bool(more)

    def _line_here(self) -> int:
        self._line += self._text.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._line

    def _error(self, problem: str) -> BadInput:
        return bad_input(self._file, self._line_here(), f"cannot be read as JSON: {problem}")


class _Nesting:
    """Follows a value's brackets and quotes from piece to piece."""

    def __init__(self) -> None:
        self._depth, self._in_string, self._backslash = 0, False, ""

    def stays_open(self, piece: str) -> bool:
        piece = (self._backslash + piece).replace("\\\\", "").replace('\\"', "")
        self._backslash = "\\" * piece.endswith("\\")
        parts = piece.split('"')
        outside = np.frombuffer("".join(parts[self._in_string :: 2]).encode("ascii", "ignore"), np.uint8)
        steps = np.isin(outside, list(b"[{")).astype(np.int64) - np.isin(outside, list(b"]}"))
        depths = self._depth + steps.cumsum()
        self._depth += int(steps.sum())
        self._in_string ^= len(parts) % 2 == 0
        return bool((depths > 0).all())
