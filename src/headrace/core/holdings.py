"""What the user's functions hold on to, found by walking from them."""

from __future__ import annotations

import contextlib
import dis
import gc
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from types import FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from headrace.core.generators import is_private_generator
from headrace.core.nest import PLAIN_TYPES
from headrace.core.references import codes_in, is_installed

# A long container mostly holds data, and the walk has to be quick. So its items come last.
_LONG, _MOST_ITEMS, _MOST_OBJECTS = 32, 4096, 20_000


class Holdings:
    """In an order that is the same for a copy of the functions."""

    def __init__(self, functions: Iterable[Any]) -> None:
        self.generators: list[Any] = []
        self.functions: list[FunctionType] = []
        # The variables of the user's modules and classes that the code names, each with its owner.
        self.variables: list[tuple[Any, str]] = []
        # The modules that are imported inside a function.
        self.imports: set[str] = set()
        self._named: set[tuple[int, str]] = set()
        seen: dict[int, Any] = {}
        pending, later = list(functions)[::-1], deque[Any]()
        while (pending or later) and len(seen) < _MOST_OBJECTS:
            value = pending.pop() if pending else later.popleft()
            if type(value) not in PLAIN_TYPES and id(value) not in seen:
                seen[id(value)] = value
                parts = [part for part in self._parts_of(value) if type(part) not in PLAIN_TYPES]
                if len(parts) > _LONG and isinstance(value, (dict, list, tuple, deque, set)):
                    later += parts[:_LONG] if type(parts[0]) in (dict, list, tuple, np.ndarray) else parts
                    later += [part for part in parts[_LONG:] if type(part) is not type(parts[0])]
                else:
                    pending += parts[::-1]

    def _parts_of(self, value: Any) -> Iterable[Any]:
        kind = type(value)  # a proxy's `__class__` may load what it stands for
        if is_private_generator(value):
            self.generators.append(value)
        elif kind is FunctionType:
            return self._parts_of_function(value)
        elif issubclass(kind, type):
            return (
                () if is_installed(value) else [*value.__bases__, *self._variables(value, list(vars(value)))]
            )
        elif issubclass(kind, dict):
            return islice(dict.values(value), _MOST_ITEMS)
        elif kind in (list, tuple, deque, set):
            return islice(value, _MOST_ITEMS)
        elif not issubclass(kind, (ModuleType, FrameType, np.ndarray)):
            with contextlib.suppress(AttributeError, TypeError):
                object.__getattribute__(value, "__dict__")  # made, or a copy would list its parts otherwise
            return gc.get_referents(value)[:_MOST_ITEMS]
        return ()

    def _parts_of_function(self, function: FunctionType) -> Iterator[Any]:
        parts = [part for cell in function.__closure__ or () for part in gc.get_referents(cell)]
        yield from parts
        if is_installed(function):
            return
        self.functions.append(function)
        yield from (function.__defaults__, function.__kwdefaults__, vars(function))
        steps = [step for code in codes_in(function.__code__) for step in dis.get_instructions(code)]
        names = sorted({name for code in codes_in(function.__code__) for name in code.co_names})
        named = sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")})
        imported = sorted({step.argval for step in steps if step.opname == "IMPORT_NAME"})
        self.imports.update(imported)
        home = sys.modules.get(function.__module__)
        if home and vars(home) is function.__globals__:
            found = self._variables(home, named)
        else:
            found = [function.__globals__[name] for name in named if name in function.__globals__]
        modules: list[Any] = []
        pending = [*found, *parts, *map(sys.modules.get, imported)]
        yield from found
        while pending:
            module = pending.pop()
            if type(module) is ModuleType and module not in modules and not is_installed(module):
                modules.append(module)
                is_by_text = not {"getattr", "vars", "__dict__"}.isdisjoint(names)
                wanted = sorted(name for name in vars(module) if name[:2] != "__") if is_by_text else names
                pending += (found := self._variables(module, wanted))
                yield from found

    def _variables(self, owner: Any, names: list[str]) -> list[Any]:
        present = [name for name in names if name in vars(owner)]
        for name in present:
            if not name.startswith("__") and (id(owner), name) not in self._named:
                self._named.add((id(owner), name))
                self.variables.append((owner, name))
        return [vars(owner)[name] for name in present]
