"""What `Executor.run` returns."""

from __future__ import annotations

from typing import Any

import numpy as np
import paddle


class Fetched(np.ndarray[Any, Any]):
    """An array of one element is a number to `float` and `"%f"`, as it was before NumPy 2.4."""

    def __float__(self) -> float:
        return float(self.item() if self.size == 1 else np.asarray(self))

    def __int__(self) -> int:
        return int(self.item() if self.size == 1 else np.asarray(self))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """A subclass's sum or mean would otherwise be an array without axes, and not a number."""
        return array.view(Fetched) if array.ndim else array[()]

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Results that are pickled must load without headrace."""
        return np.asarray(self).__reduce_ex__(protocol)


def as_in_1x(value: Any) -> Any:
    """1.x had no tensors without axes."""
    if isinstance(value, np.ndarray):
        return np.atleast_1d(value).view(Fetched)
    if isinstance(value, paddle.base.core.DenseTensor) and not value.shape():
        value._set_dims([1])
    return value
