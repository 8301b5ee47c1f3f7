"""A list of samples, as an executor's `feed`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Sized
from typing import Any

import numpy as np
import paddle

from headrace.core.errors import add_note
from headrace.ops.errors import counted, kind_of, listed
from headrace.paddle.fluid import mode
from headrace.paddle.fluid.names import refuse_others

__all__ = ["DataFeeder"]


class DataFeeder(paddle.base.DataFeeder):  # type: ignore[misc]
    def __init__(self, feed_list: Sequence[Any], place: Any, program: Any = None) -> None:
        mode.enter()
        super().__init__(feed_list, place, program)

    def feed(self, iterable: Iterable[Any]) -> Any:
        mode.enter()
        samples = list(iterable)
        expected = f"expected {counted(len(self.feed_names), 'field')} ({listed(self.feed_names)})"
        for number, sample in enumerate(samples):
            if not isinstance(sample, Sized):
                advice = "Does a mapper swallow an error?" if sample is None else "Yield a tuple of them."
                raise TypeError(f"sample {number} of the batch is {kind_of(sample)}, {expected}\n  {advice}")
            if len(sample) != len(self.feed_names):
                raise ValueError(
                    f"sample {number} of the batch has {counted(len(sample), 'field')}, {expected}"
                )
        try:
            return super().feed(samples)
        except ValueError as error:
            if uneven := self._first_uneven(samples):
                add_note(error, uneven)
            raise

    def _first_uneven(self, samples: Sequence[Any]) -> str:
        for name, values in zip(self.feed_names, zip(*samples, strict=True), strict=False):
            first = np.shape(values[0])
            for number, shape in enumerate(map(np.shape, values)):
                if shape != first:
                    return f"`{name}` has shape {first} in sample 0, and {shape} in sample {number}"
        return ""


refuse_others(__name__)
