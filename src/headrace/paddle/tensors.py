"""Between Paddle tensors and NumPy arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
import paddle
from numpy.typing import NDArray
from paddle.base import core

_CPU = paddle.CPUPlace()
# Up to this size, a copy is quicker than sharing.
_COPIED = 16 << 10


def to_array(tensor: Any) -> NDArray[Any] | None:
    """Paddle gives bfloat16 as uint16, which would pass for integers."""
    if not isinstance(tensor, paddle.Tensor) or tensor.dtype == paddle.bfloat16 or not tensor.is_dense():
        return None
    array: NDArray[Any] | None = tensor.numpy() if tensor.place.is_cpu_place() else None
    return array


def from_array(array: NDArray[Any]) -> Any:
    if (
        array.nbytes > _COPIED
        and array.flags.writeable
        and min(array.strides) >= 0
        and array.dtype != np.uint16
    ):
        return paddle.utils.dlpack.from_dlpack(array)
    # The way Paddle's own loader goes, which is three times as quick as the constructor.
    dense, holder = core.DenseTensor(), core.DenseTensorArray()
    dense.set(array, _CPU)
    holder.append(dense)
    return core.eager.read_next_tensor_list(holder)[0]
