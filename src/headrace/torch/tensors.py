"""Between torch tensors and NumPy arrays, without copies."""

from __future__ import annotations

from typing import Any

import torch
from numpy.typing import NDArray


def to_array(tensor: Any) -> NDArray[Any] | None:
    try:
        array: NDArray[Any] = tensor.numpy()
    except (TypeError, RuntimeError):  # on a device, sparse, in a graph, or of a type that NumPy lacks
        return None
    return array


def from_array(array: NDArray[Any]) -> Any:
    return torch.from_numpy(array if array.flags.writeable else array.copy())
