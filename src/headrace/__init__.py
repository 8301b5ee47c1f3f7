"""Feeds PaddlePaddle, PyTorch and JAX training within a memory budget."""

from headrace import device, sources
from headrace.core.context import rng
from headrace.core.errors import BudgetError, TooManyFailures
from headrace.core.pad import Pad
from headrace.engine.failures import Failure
from headrace.engine.stats import Stats
from headrace.files.opening import read_bytes
from headrace.loader import Loader
from headrace.ops.errors import OpError
from headrace.ops.op import Op, op
from headrace.ops.spec import Spec
from headrace.plan.pipeline import Pipeline, concat
from headrace.plan.stream import Stream, StreamContext

__version__ = "0.1.0"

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
    "op",
    "read_bytes",
    "rng",
    "sources",
]
