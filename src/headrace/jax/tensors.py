"""Between JAX arrays and NumPy arrays."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray


def to_array(tensor: Any) -> NDArray[Any] | None:
    return np.asarray(tensor) if np.dtype(tensor.dtype).kind in "biufc" else None


def from_array(array: NDArray[Any]) -> Any:
    return jax.device_put(array)
