"""Drop-ins for `paddle.io.DataLoader`, `paddle.reader`, `paddle.batch` and `paddle.fluid`."""

import importlib
from types import ModuleType

from paddle import batch

from headrace.paddle import reader
from headrace.paddle.loader import DataLoader

__all__ = ["DataLoader", "batch", "reader"]


def __getattr__(name: str) -> ModuleType:
    """`fluid` needs Paddle's old IR, and the loaders must work on a Paddle without it."""
    if name != "fluid":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.fluid")
