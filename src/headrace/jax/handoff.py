"""Batches as JAX arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from headrace.engine.output.handoff import Handoff


def handoff_to(device: Any) -> Handoff:
    if isinstance(device, str):
        platform, _, index = device.partition(":")
        try:
            device = jax.local_devices(backend=platform)[int(index or 0)]
        except (RuntimeError, IndexError, ValueError) as error:
            raise ValueError(f"JAX has no device {device!r}; it has {jax.local_devices()}") from error
    return _Put(device)


class _Put(Handoff):
    """`device` may be a sharding. JAX copies in the background, through pinned buffers of its own."""

    def __init__(self, device: Any) -> None:
        self._device = device
        self.overlaps = device is not None or jax.default_backend() != "cpu"

    def owns(self, tensor: Any) -> bool:
        return isinstance(tensor, jax.Array)

    def wrap(self, array: NDArray[Any]) -> Any:
        narrowed = jax.dtypes.canonicalize_dtype(array.dtype)
        if narrowed != array.dtype and array.dtype.kind in "iu" and array.size:
            limits = np.iinfo(narrowed)
            if array.min() < limits.min or array.max() > limits.max:
                raise OverflowError(
                    f"JAX would wrap these values around to fit {narrowed}: enable jax_enable_x64"
                )
        return array

    def send(self, tensor: Any) -> Any:
        return jax.device_put(tensor, self._device)

    def fence(self, tensors: list[Any]) -> Callable[[], object]:
        return lambda: jax.block_until_ready(tensors)
