"""An array's shape and dtype, without its values."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike


class Spec:
    """What an op's `out=` receives and returns. A size of None is one that depends on the values."""

    __slots__ = ("dtype", "shape")

    def __init__(self, shape: Iterable[Any], dtype: DTypeLike) -> None:
        try:
            self.shape: tuple[Any, ...] = tuple(shape)
        except TypeError:
            raise TypeError(f"a Spec's shape must be a tuple, such as (3,) or (), not {shape!r}") from None
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        for size in self.shape:
            # A tracer's sizes are symbols, and converting one would fix its value.
            if size is not None and (not hasattr(size, "__index__") or size < 0):
                raise ValueError(
                    f"a Spec's sizes must be whole numbers from 0, or None for any size, not {self.shape}"
                )

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return None if any(size is None for size in self.shape) else math.prod(self.shape)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and (self.shape, self.dtype) == (other.shape, other.dtype)

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __repr__(self) -> str:
        return f"Spec({self.shape}, {self.dtype.name!r})"


def spec_of(array: Any) -> Spec:
    """Skips the validation, which an array's own shape does not need."""
    spec = Spec.__new__(Spec)
    spec.shape, spec.dtype = array.shape, array.dtype
    return spec


def fits(shape: tuple[int, ...], declared: tuple[Any, ...]) -> bool:
    return len(shape) == len(declared) and all(
        wanted is None or size == wanted for size, wanted in zip(shape, declared, strict=True)
    )


def is_differentiable(array: Any) -> bool:
    return array.dtype.kind in "fc"
