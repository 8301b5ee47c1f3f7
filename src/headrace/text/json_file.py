"""JSON, read one array element at a time.

`json.load` needs many times a large file's size in memory, and streaming libraries give no line numbers.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from headrace.text.findings import BadInput, bad_input
from headrace.text.reader import BLANKS, read_chunks

LONGEST_VALUE = 1 << 26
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
        held = len(self._text) - self._at
        if held > LONGEST_VALUE:
            raise self._error(f"one value is longer than the limit of {LONGEST_VALUE:,} characters")
        more: list[str] = []
        for _, chunk in self._chunks:
            more.append(chunk)
            if len(more) * len(chunk) >= held:  # doubling keeps a long value from being parsed too often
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
