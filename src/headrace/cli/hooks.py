"""Puts the drop-ins in place when a script imports a framework, and not before."""

from __future__ import annotations

import importlib
import sys

from headrace.core.errors import log
from headrace.core.imports import after_import


def install() -> None:
    for name in ("paddle", "torch", "headrace.paddle", "headrace.torch"):
        after_import(name, "drop-ins", _take_over)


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
