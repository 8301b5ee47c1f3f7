"""Calling a function once a framework has been imported, without importing it."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Watcher:
    """A finder that finds nothing itself."""

    def __init__(self) -> None:
        self.callbacks: dict[str, dict[str, Callable[[str], object]]] = {}
        self._is_asking = False

    def find_spec(self, name: str, path: Any, target: ModuleType | None = None) -> ModuleSpec | None:
        if self._is_asking or name not in self.callbacks:
            return None
        self._is_asking = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_asking = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_call(module: ModuleType) -> None:
                execute(module)
                for callback in self.callbacks.pop(name, {}).values():
                    callback(name)

            spec.loader.exec_module = execute_and_call  # type: ignore[method-assign]
        return spec


_watcher = _Watcher()


def after_import(name: str, purpose: str, callback: Callable[[str], object]) -> None:
    """The callback gets the name. It replaces an earlier one of the same purpose."""
    _watcher.callbacks.setdefault(name, {})[purpose] = callback
    if _watcher not in sys.meta_path:
        sys.meta_path.insert(0, _watcher)
