"""headrace's own exceptions, and the helpers that put a sample's name on anyone's."""

from __future__ import annotations

import logging
import re
import sys
from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any

log = logging.getLogger("headrace")

# No part reaches past the next URL or query, which keeps a long line from being read again and again.
_CREDENTIALS = re.compile(
    r"""
    (?<=://) (?: [^\s/:?\[]* : (?!//|\d+[/?]) (?:(?!://)[^\s@])*  # user:password,
    | [^\s/:?\[]+ : (?!\d|[ ]) [^\n/@]{1,100} | [^\s/?@]+ )  # one with spaces, or a token
    (?: @[^\s/?@]*(?=@) )* (?=@)
    | (?<=\?) (?= [^\s?=]+= | \w{12} )  # a query,
    (?: \S* (?: [ ] [^\n&?]* & (?=[^\s&=]+=) ) )*  # which goes on after a space if more parameters follow,
    \S* [^\s'"\]),:;.]  # less the punctuation after it
    """,
    re.VERBOSE,
)


class BudgetError(MemoryError):
    """A batch or a sample cannot fit in the loader's memory budget."""

    def __init__(self, message: str, needed: int = 0) -> None:
        super().__init__(message)
        self.needed = needed


class TooManyFailures(RuntimeError):
    """More samples failed than `max_failures` allows. The first failure is the `__cause__`."""


class CollateError(ValueError):
    """Two samples cannot share a batch. Whoever knows their names calls `naming`."""

    def __init__(self, problem: str, first: int, other: int, fix: str) -> None:
        super().__init__(problem, first, other, fix)

    def __str__(self) -> str:
        return f"{self.args[0]}\n  {self.args[3]}"

    def naming(self, describe: Callable[[int], str]) -> ValueError:
        problem, first, other, fix = self.args
        names = [f"sample {i} is {describe(i)}" for i in dict.fromkeys((first, other))]
        return ValueError("\n  ".join([problem, *names, fix]))


def add_note(error: BaseException, note: str) -> None:
    if sys.version_info >= (3, 11):
        error.add_note(note)
    else:
        error.__dict__.setdefault("__notes__", []).append(note)
        log.error(note)  # Python 3.10 does not print notes


def printable(text: object) -> str:
    """Escape control characters, so that a user's text cannot drive the terminal, and hide credentials."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in without_credentials(str(text)))


def printable_path(path: object) -> str:
    """For a path or a URL alone. All that follows a URL's question mark is known to be its query."""
    start, mark, query = str(path).partition("?")
    is_query = "://" in start and query and (re.search("https?://", start) or "=" in query)
    return printable(f"{start}{mark}***" if is_query else path)


def without_credentials(text: str) -> str:
    return _CREDENTIALS.sub("***", text) if "://" in text else text


def path_hint(sample: Any) -> str:
    """The sample's path in brackets, if it has one."""
    if isinstance(sample, Mapping) and "path" in sample:
        return f" ({printable_path(sample['path'])})"
    if isinstance(sample, Mapping) and "shard" in sample and "key" in sample:
        return f" ({printable(sample['key'])} in {printable_path(sample['shard'])})"
    return ""


def plain_hint(sample: Any) -> str:
    """A short sample of plain values, such as a path and a label, in brackets."""
    parts = sample if isinstance(sample, (tuple, list)) else [sample]
    plain = len(parts) <= 8 and all(isinstance(part, (str, int, float)) for part in parts)
    return (
        f" ({without_credentials(repr(sample))[:300]})"
        if plain and any(isinstance(part, str) for part in parts)
        else ""
    )


def whole_number(name: str, value: Any, minimum: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if int(value) < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {value}")
    return int(value)


def one_of(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
