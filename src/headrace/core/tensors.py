"""Frameworks' tensors as NumPy arrays and back. Each framework's own package knows how."""

from __future__ import annotations

import importlib
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

_PACKAGES = {"torch": "torch", "torchvision": "torch", "paddle": "paddle", "jax": "jax", "jaxlib": "jax"}


def is_tensor(value: Any) -> bool:
    """Whether this is some framework's array."""
    return not isinstance(value, np.ndarray) and is_array_type(type(value))


def is_array_type(kind: type) -> bool:
    """Paddle 2.6's tensors lack DLPack's method."""
    return hasattr(kind, "__dlpack__") or hasattr(kind, "inplace_version")


def is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biufc"


def as_numpy(value: Any) -> NDArray[Any]:
    if is_tensor(value) and "bfloat16" in str(value.dtype).lower():  # NumPy has no such type
        value = value.astype("float32") if hasattr(value, "astype") else value.float()
    if hasattr(value, "detach"):
        return np.asarray(value.detach().cpu().numpy())
    array = np.asarray(value)
    # On Windows, NumPy 1 gives Python's integers 32 bits.
    is_of_integers = isinstance(value, (int, list, tuple)) and array.dtype == np.int_
    return array.astype(np.int64, copy=False) if is_of_integers else array


def framework_of(kind: type) -> str | None:
    """The framework of a tensor type. A subclass from elsewhere may carry more than its values."""
    return _PACKAGES.get(kind.__module__.partition(".")[0]) if is_array_type(kind) else None


def to_array(tensor: Any) -> NDArray[Any] | None:
    """The values of an ordinary tensor in host memory, or None for anything else."""
    framework = framework_of(type(tensor))
    array: NDArray[Any] | None = _adapter(framework).to_array(tensor) if framework else None
    return array


def from_array(framework: str, array: NDArray[Any]) -> Any:
    return _adapter(framework).from_array(array)


@cache
def _adapter(framework: str) -> Any:
    return importlib.import_module(f"headrace.{framework}.tensors")
