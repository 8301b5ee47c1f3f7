"""Which of a function's parameters take arrays, and which take constants."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from inspect import Parameter
from typing import Any

from headrace.ops.errors import Origin, counted, kind_of, listed

_POSITIONAL = Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD


class Parameters:
    """Positional parameters take arrays, up to the first that has a default or is a known constant."""

    def __init__(
        self, function: Callable[..., Any], origin: Origin, role: str, known: Collection[str] = ()
    ) -> None:
        if not callable(function):
            raise origin.error(f"{role} must be a function, but is {kind_of(function)}")
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except ValueError:
            raise origin.error(f"{role} has no signature", "Call it from a function of your own.") from None
        by_kind = {parameter.kind: parameter.name for parameter in parameters}
        self.rest = by_kind.get(Parameter.VAR_POSITIONAL)
        self.takes_any_constant = Parameter.VAR_KEYWORD in by_kind
        self.positional = [each.name for each in parameters if each.kind in _POSITIONAL]
        self.defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
        self.arrays: list[str] = []
        for name in self.positional:
            if name in self.defaults or name in known:
                break
            self.arrays.append(name)
        keyword_only = [each.name for each in parameters if each.kind == Parameter.KEYWORD_ONLY]
        self.constants = self.positional[len(self.arrays) :] + keyword_only
        self.required = [name for name in self.constants if name not in self.defaults]

    def names(self, count: int) -> list[str]:
        """What the function calls its first `count` arguments."""
        extra = [f"{self.rest}[{number}]" for number in range(count - len(self.positional))]
        return self.positional[:count] + extra

    def own(self, constants: Mapping[str, Any]) -> Mapping[str, Any]:
        """The constants that this function asks for."""
        if self.takes_any_constant or not constants:
            return constants
        return {name: constants[name] for name in self.constants if name in constants}

    def misfit(self, offered: Sequence[str], optional: int = 0) -> str:
        """What keeps the function from taking these arrays, if anything does."""
        takes = f"takes {counted(len(self.arrays), 'array')} ({listed(self.arrays)})"
        given = f"would be given {len(offered)} ({', '.join(offered)})"
        if len(offered) < len(self.arrays):
            return f"{takes}, but {given}: nothing is left for {listed(self.arrays[len(offered) :])}"
        if len(offered) > len(self.arrays) + optional and not self.rest:
            return f"{takes}, but {given}: no parameter is left for {offered[len(self.arrays) + optional]}"
        return ""
