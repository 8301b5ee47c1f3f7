"""Drop-ins for `paddle.io.DataLoader`, `paddle.reader`, `paddle.batch` and `paddle.fluid`."""

# ruff: noqa: E402
import importlib
from types import ModuleType

from paddle import __version__ as _version
from paddle import batch

from headrace.core import versions as _versions

_versions.check("Paddle", _version)  # before the imports that another version may break

from headrace.paddle import reader
from headrace.paddle.loader import DataLoader

__all__ = ["DataLoader", "batch", "reader"]


def __getattr__(name: str) -> ModuleType:
    """`fluid` needs Paddle's old IR, and the loaders must work on a Paddle without it."""
    if name != "fluid":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.fluid")
