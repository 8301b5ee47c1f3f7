"""Batches as JAX arrays."""

from __future__ import annotations

import contextlib
import math
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding
from numpy.typing import NDArray

from headrace.core.nest import Path, field_name, map_leaves
from headrace.core.remainder import Arrays, Computed, Function
from headrace.engine.output import padding
from headrace.engine.output.handoff import Handoff


def handoff_to(device: Any) -> Handoff:
    if isinstance(device, str):
        platform, _, index = device.partition(":")
        try:
            device = jax.local_devices(backend=platform)[int(index or 0)]
        except (RuntimeError, IndexError, ValueError) as error:
            raise ValueError(f"JAX has no device {device!r}; it has {jax.local_devices()}") from error
    return _Sharded(device) if isinstance(device, NamedSharding) else _Put(device)


class _Arrays(Arrays):
    def floats(self, array: Any, axes: Sequence[int]) -> Any:
        return jnp.transpose(array, axes).astype(jnp.float32)

    def where(self, condition: Any, chosen: Any, others: Any) -> Any:
        return jnp.where(condition, chosen, others)

    def take(self, array: Any, indices: Any, axis: int) -> Any:
        return jnp.take(array, indices, axis, mode="clip")


def _result(functions: tuple[Function, ...], source: Any, operands: Any) -> Any:
    return Computed(source, functions, operands).result(_Arrays())


_compiled_result = jax.jit(_result, static_argnums=0)
_NO_MESH = Mesh(np.empty((), object), ())


class _Put(Handoff):
    """JAX copies in the background, through pinned buffers of its own."""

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

    def send_operand(self, tensor: Any) -> Any:
        return tensor  # the compiled function takes it to wherever the source is

    def compute(self, field: Computed) -> Any:
        # The user's mesh may have other devices, or demand that every result's sharding be stated.
        with jax.set_mesh(_NO_MESH) if hasattr(jax, "set_mesh") else contextlib.nullcontext():
            return _compiled_result(field.functions, field.source, field.operands)

    def fence(self, tensors: list[Any]) -> Callable[[], object]:
        return partial(jax.block_until_ready, tensors)


class _Sharded(_Put):
    """If the mesh has other processes' devices too, each rank's batch is a part of one global array."""

    def __init__(self, sharding: Sharding, ranks: int = 1, batch_size: int = 0) -> None:
        super().__init__(sharding)
        self._ranks = 1 if sharding.is_fully_addressable else ranks
        self._by_row = PartitionSpec(*tuple(sharding.spec)[:1])
        axes = next(iter(self._by_row), None) or ()
        parts = math.prod(sharding.mesh.shape[axis] for axis in ([axes] if isinstance(axes, str) else axes))
        if parts % self._ranks:
            raise ValueError(
                f"{self._ranks} ranks load different samples, but {sharding.spec} divides a batch into "
                f"{parts}. Pass the rank= and world_size= of the processes that hold different rows."
            )
        self._multiple = parts // self._ranks
        # Without a `.batch`, nothing says that the first axis counts samples.
        self._rows = batch_size
        self._shapes: dict[Path, Any] = {}

    def for_pass(self, ranks: int, batch_size: int) -> Handoff:
        return _Sharded(self._device, ranks, batch_size)

    def fitted(self, batch: Any) -> Any:
        if self._rows and (rows := padding.rows_in(batch)):
            if self._ranks > 1:  # they must agree on the shape without talking
                if not self._shapes and 2 * rows < self._rows:
                    warnings.warn(
                        f"a first batch of {rows} rows is filled up to the {self._rows} of .batch(). If you "
                        "pack samples into fewer rows, do that before the last .batch().",
                        stacklevel=2,
                    )
                rows = self._rows = max(self._rows, rows)
            batch = padding.filled(batch, rows + -rows % self._multiple)
        return map_leaves(self._watched, batch) if self._ranks > 1 else batch

    def _watched(self, path: Path, leaf: Any) -> Any:
        if padding.has_rows(leaf) and self._shapes.setdefault(path, leaf.shape) != leaf.shape:
            warnings.warn(
                f"{field_name(path)} changes shape between batches, but the parts of a global array must be "
                "alike in every process: give it a fixed shape",
                stacklevel=2,
            )
        return leaf

    def send(self, tensor: Any) -> Any:
        if self._device.is_fully_addressable:
            return super().send(tensor)
        return jax.make_array_from_process_local_data(self._device, tensor, self._global(tensor.shape))

    def send_source(self, tensor: Any) -> Any:
        return jax.device_put(tensor, self._local(self._by_row))

    def compute(self, field: Computed) -> Any:
        """On this process's devices alone, since a batch is mixed only with itself."""
        result, sharding = super().compute(field), self._device
        if self._ranks == 1:
            return self.send(result)
        shards = jax.device_put(result, self._local(sharding.spec)).addressable_shards
        return jax.make_array_from_single_device_arrays(
            self._global(result.shape), sharding, [shard.data for shard in shards]
        )

    def _global(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (shape[0] * self._ranks, *shape[1:]) if shape else ()

    def _local(self, spec: Any) -> Any:
        mesh = self._device.mesh.local_mesh
        return NamedSharding(Mesh(mesh.devices, mesh.axis_names), spec)
