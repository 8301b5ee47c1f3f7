"""Between Paddle tensors and NumPy arrays."""

from __future__ import annotations

from typing import Any

import paddle
from numpy.typing import NDArray
from paddle.base import core

_CPU = paddle.CPUPlace()
# Up to this size, a copy is quicker than sharing.
_COPIED = 16 << 10
# Paddle 3.0 renamed these.
DenseTensor = getattr(core, "DenseTensor", None) or core.LoDTensor
_DenseTensorArray = getattr(core, "DenseTensorArray", None) or core.LoDTensorArray


def to_array(tensor: Any) -> NDArray[Any] | None:
    """Paddle gives bfloat16 as uint16, which would pass for integers."""
    if not isinstance(tensor, paddle.Tensor) or tensor.dtype == paddle.bfloat16 or not tensor.is_dense():
        return None
    array: NDArray[Any] | None = tensor.numpy() if tensor.place.is_cpu_place() else None
    return array


def from_array(array: NDArray[Any]) -> Any:
    if array.nbytes > _COPIED and array.flags.writeable and array.flags.c_contiguous:
        # Not through DLPack, which copies on Paddle 2.6, and refuses booleans on NumPy 1.24.
        return paddle.Tensor(value=array, place=_CPU, zero_copy=True)
    # The way Paddle's own loader goes, which is three times as quick as the constructor.
    dense, holder = DenseTensor(), _DenseTensorArray()
    dense.set(array, _CPU)
    holder.append(dense)
    return core.eager.read_next_tensor_list(holder)[0]
