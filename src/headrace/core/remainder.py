"""Work that a stage leaves for the device, so that fewer bytes travel there."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


class Arrays:
    """What such work needs beyond operators and `reshape`. Each framework overrides NumPy's ways."""

    def floats(self, array: Any, axes: Sequence[int]) -> Any:
        """As contiguous float32, with its axes in that order."""
        return np.ascontiguousarray(array.transpose(axes), np.float32)

    def where(self, condition: Any, chosen: Any, others: Any) -> Any:
        return np.where(condition, chosen, others)

    def take(self, array: Any, indices: Any, axis: int) -> Any:
        """`indices` has one axis."""
        return np.take(array, indices, axis)


# It is given `Arrays`, the result so far, and its operands. JAX compiles once for each series of functions.
Function = Callable[..., Any]


@dataclass(frozen=True)
class Computed:
    """A field of a batch that is made on the device, by passing `source` through each function in turn."""

    source: Any
    functions: tuple[Function, ...] = ()
    # For each function, small arrays.
    operands: tuple[tuple[Any, ...], ...] = ()

    def then(self, function: Function, *operands: Any) -> Computed:
        return Computed(self.source, (*self.functions, function), (*self.operands, operands))

    def result(self, arrays: Arrays) -> Any:
        value = self.source
        for function, operands in zip(self.functions, self.operands, strict=True):
            value = function(arrays, value, *operands)
        return value


class Remainder(ABC):
    """What is left to do to each batch. Two are equal if their samples can share a batch."""

    # What the user wrote to ask for it, for messages.
    name: str

    @abstractmethod
    def applied(self, batch: Any) -> Any:
        """The batch as it is to be delivered, with a `Computed` for each unfinished field."""
