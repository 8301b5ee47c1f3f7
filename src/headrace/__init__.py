"""Feeds PaddlePaddle, PyTorch and JAX training within a memory budget."""

import importlib
from typing import TYPE_CHECKING, Any

from headrace.collate.pad import Pad
from headrace.core import versions as _versions
from headrace.core.context import rng
from headrace.core.errors import BudgetError, TooManyFailures
from headrace.engine.run.stats import Stats
from headrace.engine.schedule.failures import Failure
from headrace.io.opening import read_bytes
from headrace.loader import Loader
from headrace.pipeline import Pipeline, concat, mix
from headrace.plan.stream import Stream, StreamContext

if TYPE_CHECKING:
    from headrace import device, sources
    from headrace.ops.errors import OpError
    from headrace.ops.op import Op, op
    from headrace.ops.spec import Spec

__version__ = "0.1.0"
_versions.check_python_and_numpy()

__all__ = [
    "BudgetError",
    "Failure",
    "Loader",
    "Op",
    "OpError",
    "Pad",
    "Pipeline",
    "Spec",
    "Stats",
    "Stream",
    "StreamContext",
    "TooManyFailures",
    "concat",
    "device",
    "mix",
    "op",
    "read_bytes",
    "rng",
    "sources",
]

# Imported at first use, since every worker process imports this package.
_LATE_MODULES = "device", "sources"
_LATE_NAMES = {"Op": "ops.op", "op": "ops.op", "OpError": "ops.errors", "Spec": "ops.spec"}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _LATE_MODULES:
            return importlib.import_module(f"headrace.{name}")
        if name in _LATE_NAMES:
            return getattr(importlib.import_module(f"headrace.{_LATE_NAMES[name]}"), name)
        raise AttributeError(f"module 'headrace' has no attribute {name!r}")
