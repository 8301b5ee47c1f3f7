"""Paddle's allocators: their counters and their flags."""

from __future__ import annotations

from typing import Any

import paddle
from paddle.base import core

from headrace.core.sizes import format_size
from headrace.device.allocators import NoEffect
from headrace.device.limits import paddle_flags

_FLAGS = [
    "FLAGS_allocator_strategy",
    "FLAGS_fraction_of_gpu_memory_to_use",
    "FLAGS_gpu_memory_limit_mb",
    "FLAGS_initial_gpu_memory_in_mb",
    "FLAGS_reallocate_gpu_memory_in_mb",
]


def counter(what: str, gpu: int | None, name: str = "Allocated") -> Any:
    """`what` is "current", "peak" or "reset_peak"."""
    return getattr(core, f"{'host' if gpu is None else 'device'}_memory_stat_{what}_value")(name, gpu or 0)


def gpu_count() -> int:
    return int(paddle.device.cuda.device_count())


def usage(gpu: int | None) -> dict[str, int]:
    if gpu is None or gpu >= gpu_count():
        return {}
    return {"in_use": counter("current", gpu), "reserved": counter("current", gpu, "Reserved")}


def flags() -> dict[str, str]:
    values = paddle.get_flags(_FLAGS)
    return {
        name: f"{value:.3g}" if isinstance(value, float) else str(value) for name, value in values.items()
    }


def limit(size: int) -> None:
    if not gpu_count():
        raise NoEffect("it sees no GPU, and host memory is not capped")
    wanted = paddle_flags(size)
    if paddle.get_flags(list(wanted)) == wanted:
        return
    # Each is read once, and changing it afterwards does nothing but misreport what is in force.
    if held := max(counter("peak", gpu, "Reserved") for gpu in range(gpu_count())):
        raise NoEffect(
            f"it is too late, since Paddle has taken {format_size(held)}. Call limit before import paddle"
        )
    if flags()["FLAGS_allocator_strategy"] != "auto_growth" and counter("peak", None):
        raise NoEffect("it is too late to change the allocator's strategy. Call limit before import paddle")
    paddle.set_flags(wanted)
