"""Built-in ops are known by their names and arguments, which later releases keep."""

from __future__ import annotations

from collections.abc import Mapping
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

    def outdates_cache_1(self, record: Mapping[str, Any]) -> bool:
        """Whether what a cache of version 1 holds for this record was decoded otherwise than it is now.

        It may read the record's file, but is much quicker than the op itself. It may raise what the op would.
        """
        return False
