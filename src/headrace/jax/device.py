"""JAX's GPU allocator, which reads its settings from the environment when a backend starts."""

from __future__ import annotations

import os

import jax
from jax._src import xla_bridge

from headrace.device.allocators import NoEffect
from headrace.device.explaining import nvml


def usage(gpu: int | None) -> dict[str, int]:
    if gpu is None or not xla_bridge.backends_are_initialized() or jax.default_backend() != "gpu":
        return {}
    stats = jax.local_devices()[gpu].memory_stats() or {}
    names = {"in_use": "bytes_in_use", "reserved": "pool_bytes"}
    return {ours: stats[theirs] for ours, theirs in names.items() if theirs in stats}


def flags() -> dict[str, str]:
    return {}


def limit(size: int) -> None:
    if xla_bridge.backends_are_initialized():
        raise NoEffect("it is too late, since JAX has started. Call limit before any array is made")
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    try:
        capacity = nvml.read(0).capacity
    except nvml.Unavailable as reason:
        raise NoEffect(f"JAX's cap is a share of the GPU, whose size is unknown: {reason}") from None
    # It refuses to start with both names. Older releases know only the second.
    os.environ.pop("XLA_CLIENT_MEM_FRACTION", None)
    os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"] = f"{min(1.0, size / capacity):.6f}"
