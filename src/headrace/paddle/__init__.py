"""Drop-ins for `paddle.io.DataLoader`, `paddle.reader` and `paddle.batch`."""

from paddle import batch

from headrace.paddle import reader
from headrace.paddle.loader import DataLoader

__all__ = ["DataLoader", "batch", "reader"]
