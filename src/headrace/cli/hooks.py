"""Puts the drop-ins in place when a script imports a framework, and not before."""

from __future__ import annotations

import importlib
import sys

from headrace.core.imports import after_import


def install() -> None:
    names = "paddle", "torch", "headrace.paddle", "headrace.torch"
    imported = [name for name in names if name in sys.modules]  # by a `sitecustomize`, say
    for name in names:
        after_import(name, "drop-ins", _take_over)
    for name in imported:
        _take_over(name)


def _take_over(imported: str) -> None:
    """A framework brings in its drop-ins, unless they are what is importing it."""
    if imported.startswith("headrace."):
        importlib.import_module(f"{imported}.loader").take_over()
        if imported == "headrace.paddle":
            importlib.import_module("headrace.paddle.old_names").offer_fluid()
    elif f"headrace.{imported}" not in sys.modules:
        importlib.import_module(f"headrace.{imported}")
