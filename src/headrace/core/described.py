"""Built-in ops are known by their names and arguments, which later releases keep."""

from __future__ import annotations

from typing import Any


class Described:
    # Whether it draws random numbers, and so cannot be cached.
    is_random = False
    _arguments: tuple[tuple[Any, ...], list[tuple[str, Any]]]

    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        made = super().__new__(cls)
        made._arguments = arguments, sorted(keywords.items())
        return made

    def description(self) -> Any:
        return self._arguments
