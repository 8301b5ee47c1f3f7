"""Between Paddle tensors and NumPy arrays."""

from __future__ import annotations

from typing import Any

import paddle
from numpy.typing import NDArray


def to_array(tensor: Any) -> NDArray[Any] | None:
    """Paddle gives bfloat16 as uint16, which would pass for integers."""
    if not isinstance(tensor, paddle.Tensor) or tensor.dtype == paddle.bfloat16 or not tensor.is_dense():
        return None
    array: NDArray[Any] | None = tensor.numpy() if tensor.place.is_cpu_place() else None
    return array


def from_array(array: NDArray[Any]) -> Any:
    shareable = array.size and array.ndim and array.flags.writeable and min(array.strides) >= 0
    if shareable and array.dtype.name != "uint16":
        return paddle.utils.dlpack.from_dlpack(array)
    return paddle.to_tensor(array, place=paddle.CPUPlace())
