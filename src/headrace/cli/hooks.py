"""Puts the drop-ins in place when a script imports a framework, and not before."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from headrace.core.errors import log


class _AfterImport:
    """A finder that leaves the finding to the others."""

    def __init__(self) -> None:
        self._waiting = {"paddle", "torch", "headrace.paddle", "headrace.torch"}

    def find_spec(self, name: str, path: Any, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self._waiting:
            return None
        self._waiting.remove(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._waiting.add(name)  # a script may only be asking whether it is installed
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_take_over(module: ModuleType) -> None:
                load(module)
                self._waiting.discard(name)
                _take_over(name)

            spec.loader.exec_module = load_and_take_over  # type: ignore[method-assign]
        return spec


def install() -> None:
    sys.meta_path.insert(0, _AfterImport())


def _take_over(imported: str) -> None:
    """A framework brings in its drop-ins, unless they are what is importing it."""
    if imported.startswith("headrace."):
        importlib.import_module(f"{imported}.loader").take_over()
        if imported == "headrace.paddle":
            _provide_fluid()
    elif f"headrace.{imported}" not in sys.modules:
        importlib.import_module(f"headrace.{imported}")


def _provide_fluid() -> None:
    try:
        names = importlib.import_module("headrace.paddle.fluid.names")
    except (ImportError, AttributeError) as error:  # a script that does not use it can still run
        log.warning("headrace cannot provide paddle.fluid on this version of Paddle: %s", error)
    else:
        names.provide_as_paddle_fluid()
