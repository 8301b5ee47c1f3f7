"""Feeds PaddlePaddle, PyTorch and JAX training within a memory budget."""

from headrace import device, sources
from headrace.core.context import rng
from headrace.core.errors import BudgetError, TooManyFailures
from headrace.core.pad import Pad
from headrace.engine.failures import Failure
from headrace.engine.stats import Stats
from headrace.loader import Loader
from headrace.plan.pipeline import Pipeline, concat
from headrace.plan.stream import Stream, StreamContext

__version__ = "0.1.0"

__all__ = [
    "BudgetError",
    "Failure",
    "Loader",
    "Pad",
    "Pipeline",
    "Stats",
    "Stream",
    "StreamContext",
    "TooManyFailures",
    "concat",
    "device",
    "rng",
    "sources",
]
