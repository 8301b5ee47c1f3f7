"""The names that programs took from the C++ core."""

import paddle
from paddle import CPUPlace, CUDAPinnedPlace, CUDAPlace, is_compiled_with_cuda
from paddle.base.core import DenseTensor as LoDTensor
from paddle.base.core import EOFException, VarDesc
from paddle.static import Scope

from headrace.paddle.fluid.names import refuse_others

__all__ = [
    "CPUPlace",
    "CUDAPinnedPlace",
    "CUDAPlace",
    "EOFException",
    "LoDTensor",
    "Scope",
    "VarDesc",
    "get_cuda_device_count",
    "is_compiled_with_cuda",
]


def get_cuda_device_count() -> int:
    return int(paddle.device.cuda.device_count())


refuse_others(__name__)
