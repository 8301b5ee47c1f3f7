"""The error for a slip in an op, and the words that its messages share."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any


class OpError(Exception):
    """An op's functions do not fit each other, their arguments or what was declared for them."""


class Origin:
    """Where a user's function was written."""

    def __init__(self, function: Callable[..., Any], name: str | None = None) -> None:
        while isinstance(function, functools.partial):
            function = function.func
        self.name: str = name or getattr(function, "__name__", type(function).__name__)
        written = inspect.unwrap(function)
        code = getattr(written, "__code__", None) or getattr(type(written).__call__, "__code__", None)
        self.place = f"{code.co_filename}, line {code.co_firstlineno}" if code else "compiled code"
        self.backward_place: str | None = None

    def error(self, what: str, advice: str = "") -> OpError:
        lines = [f"op {self.name}: {what}", self.whereabouts(), advice]
        return OpError("\n  ".join(filter(None, lines)))

    def whereabouts(self) -> str:
        backward = f"; its backward in {self.backward_place}" if self.backward_place else ""
        return f"{self.name} is defined in {self.place}{backward}"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def kind_of(value: object) -> str:
    kind = type(value)
    package = kind.__module__.partition(".")[0]
    name = kind.__name__ if package in ("builtins", "__main__") else f"{package}.{kind.__name__}"
    return "None" if value is None else f"{'an' if name[0] in 'aeiouAEIOU' else 'a'} {name}"
