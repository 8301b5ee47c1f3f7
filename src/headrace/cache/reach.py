"""All that some maps can reach, and a digest of the part which their fingerprint leaves out.

That part is the environment variables that they name, and what they use of the user's modules when they
come by one indirectly: through a closure, an argument, `getattr`, or an import inside a function.
"""

from __future__ import annotations

import contextlib
import dis
import importlib.util
import os
import sys
import types
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from headrace.cache.fingerprint import CACHING_WRAPPER, Digest, Unfingerprintable
from headrace.core.described import Described
from headrace.core.protocols import Stage
from headrace.core.references import codes_in, is_installed, is_packaged


class Reach(Digest):
    def __init__(self, functions: list[Any], lenient: bool) -> None:
        """`lenient` is as for a fingerprint."""
        super().__init__(lenient)
        self.ops: list[Described] = []
        self.urls: list[str] = []
        self.has_own_code = False
        self._names: set[str] = set()
        self._modules: dict[str, types.ModuleType] = {}
        self._sources: dict[str, bytes] = {}
        self._variables: set[str] = set()
        self._memos: list[Any] = []
        self.add(functions)
        self.hash.reset()
        if not lenient:
            with contextlib.suppress(Unfingerprintable, RecursionError):
                self._add_attributes()
                self.add([memo() for memo in list(self._memos)])
            variables = [os.environ.get(name) for name in sorted(self._variables)]
            self.add([sorted(self._sources.items()), variables])

    def add(self, value: Any) -> None:
        if isinstance(value, str):
            self._see_text(value)
        elif isinstance(value, Described) and type(value).__module__.startswith("headrace."):
            self.ops.append(value)
            super().add(list(value.wrapped()) if isinstance(value, Stage) else [])
        elif isinstance(value, types.ModuleType):
            if not is_installed(value):
                self._modules.setdefault(value.__name__, value)
        elif callable(value):
            self.has_own_code = True
            if _is_filled_memo(value):
                self._memos.append(value)
        super().add(value)

    def _see_text(self, text: str) -> None:
        if "://" in text:
            self.urls.append(text)
        elif text.isidentifier():
            self._names.add(text)

    def _function(self, function: types.FunctionType) -> Iterator[Any]:
        if not is_installed(function):
            for code in codes_in(function.__code__):
                self._see_code(code, function.__globals__.get("__package__"))
                # A key stands for globals, but these are no less in use for that.
                named = map(function.__globals__.get, code.co_names) if self._lenient else ()
                self.add([value for value in named if isinstance(value, str)])
        return super()._function(function)

    def _stand_in(self, value: Any) -> str:
        return type(value).__qualname__

    def _add_attributes(self) -> None:
        """Of each module, those that any of the code names. They may lead to more of both."""
        added: set[tuple[str, str]] = set()
        while more := sorted(
            (module, name)
            for module in self._modules
            for name in self._names.intersection(vars(self._modules[module]))
            if (module, name) not in added and not name.startswith("__")
        ):
            added.update(more)
            self.add([(name, vars(self._modules[module])[name]) for module, name in more])

    def _see_code(self, code: types.CodeType, package: str | None) -> None:
        if {"environ", "getenv"}.intersection(code.co_names):
            self._variables.update(filter(_may_be_variable, code.co_consts))
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME" and (package or not level.argval):
                module = importlib.util.resolve_name("." * level.argval + step.argval, package)
                for name in (module, *(f"{module}.{name}" for name in names.argval or ())):
                    self._see_import(name)

    def _see_import(self, name: str) -> None:
        """It counts by its source, since it may not have been imported yet."""
        if name in self._sources or not (spec := _users_module(name)) or not spec.origin:
            return
        try:
            self._sources[name] = Path(spec.origin).read_bytes()
            code = compile(self._sources[name], spec.origin, "exec")
        except (OSError, SyntaxError, ValueError):
            return
        for part in codes_in(code):
            self._see_code(part, spec.parent)


def _is_filled_memo(function: Any) -> bool:
    """Whether it has no arguments and has kept its result. What it read for that was never seen."""
    if type(function) is not CACHING_WRAPPER or not isinstance(
        inner := function.__wrapped__, types.FunctionType
    ):
        return False
    return not (is_installed(inner) or inner.__code__.co_argcount) and bool(function.cache_info().currsize)


def _may_be_variable(constant: Any) -> bool:
    return isinstance(constant, str) and constant.isidentifier()


def _users_module(name: str) -> ModuleSpec | None:
    """Nothing is imported to find it."""
    package = name.rpartition(".")[0]
    try:
        if package:
            places = (parent := _users_module(package)) and parent.submodule_search_locations
            return PathFinder.find_spec(name, list(places)) if places else None
        if name in ("headrace", "__main__", *sys.stdlib_module_names):
            return None
        spec = importlib.util.find_spec(name)
    except (ImportError, KeyError, ValueError):
        return None
    if spec is None or any(map(is_packaged, [spec.origin or "", *(spec.submodule_search_locations or ())])):
        return None
    return spec
