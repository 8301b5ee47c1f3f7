"""Taking some of a batch's samples, or making a batch of another size."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core.nest import Path, rebuild
from headrace.device.layouts import Layouts
from headrace.device.parts import leaves_of, map_parts, parts_of, with_parts


class Samples:
    def __init__(self, batch: Any, layouts: Layouts | None = None) -> None:
        """Raises ValueError if they cannot be counted. With a `doubt`, they can only be taken whole."""
        layout = (layouts or Layouts()).read(batch)
        self.batch, self.count, self.doubt = batch, layout.count, layout.doubt
        self._paths = set(layout.paths)

    @property
    def largest_to_trace(self) -> float:
        """A trace resizes tensors for nothing, but really makes lists and NumPy arrays."""
        fields: list[Any] = []
        self._map(self.batch, fields.append, lambda leaf: leaf)
        others = [field for field in fields if not hasattr(field, "detach")]
        if not others:
            return math.inf
        # A model loops over a list of tensors, so each sample adds operations.
        is_looped_over = any(hasattr(leaf, "detach") for leaf in leaves_of(others))
        return max(self.count, 32 if is_looped_over else 1024)

    def take(self, start: int, stop: int) -> Any:
        """These samples, in new containers: a loss function may pop from a dict, and then be retried."""
        whole = stop - start == self.count

        def part(field: Any) -> Any:
            return map_parts(field if whole else field[start:stop], lambda leaf: leaf)

        return self._map(self.batch, part, lambda leaf: leaf)

    def resized(self, size: int, convert: Callable[[Any, int | None], Any]) -> Any:
        """Samples repeat to fill `size`. `convert` gets each leaf, and its new number of rows or None."""

        def unchanged(leaf: Any) -> Any:
            return convert(leaf, None)

        def resize(field: Any) -> Any:
            if isinstance(field, (list, tuple)):
                return rebuild(field, (map_parts(field[i % self.count], unchanged) for i in range(size)))
            return convert(field, size)

        return self._map(self.batch, resize, unchanged)

    def _map(
        self, nest: Any, field: Callable[[Any], Any], other: Callable[[Any], Any], path: Path = ()
    ) -> Any:
        if path in self._paths:
            return field(nest)
        if (parts := parts_of(nest)) is None:
            return other(nest)
        return with_parts(nest, {key: self._map(p, field, other, (*path, key)) for key, p in parts.items()})


def repeat_rows(leaf: Any, rows: int | None) -> Any:
    """For `Samples.resized`, on what is not a tensor."""
    if rows is None or rows == len(leaf):
        return leaf
    if isinstance(leaf, np.ndarray):
        return np.resize(leaf, (rows, *leaf.shape[1:]))
    if rows > len(leaf):
        raise ValueError(f"cannot make {rows} samples from a {type(leaf).__name__} of {len(leaf)}: give more")
    return leaf[:rows]
