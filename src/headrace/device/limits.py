"""`hr.device.limit`: allocators that grow on demand, up to a cap."""

from __future__ import annotations

import importlib.util
import os
import warnings

from headrace.core.imports import after_import
from headrace.core.sizes import MiB, format_size, parse_size
from headrace.device.allocators import FRAMEWORKS, NoEffect, allocator_of


def limit(memory: int | str) -> dict[str, str]:
    """Let each installed framework take GPU memory as it needs it, up to `memory` on each GPU.

    Call it before anything is put on a GPU, with the frameworks imported or not. It returns what happened
    to each, and warns if one in use is not limited: too late, or no GPU. It does not cap host memory.
    """
    size = parse_size(memory)
    if size < MiB:  # Paddle counts in MiB, and takes 0 for no limit
        raise ValueError(f"memory must be at least 1MiB, not {memory!r}. Is the unit missing?")
    outcomes = {}
    for framework in filter(importlib.util.find_spec, FRAMEWORKS):
        if allocator_of(framework):
            outcomes[framework] = _apply(framework, size)
        else:
            outcomes[framework] = f"to be limited to {format_size(size)} when it is imported"
            if framework == "paddle":  # it may use the GPU while it is being imported
                os.environ.update({name: str(value) for name, value in paddle_flags(size).items()})
            after_import(framework, "limit", lambda name: _apply(name, size))
    return outcomes


def _apply(framework: str, size: int) -> str:
    allocator = allocator_of(framework)
    assert allocator
    try:
        allocator.limit(size)
    except NoEffect as reason:
        warnings.warn(
            f"hr.device.limit does not hold for {framework}: {reason}", RuntimeWarning, stacklevel=3
        )
        return f"not limited: {reason}"
    return f"limited to {format_size(size)}"


def paddle_flags(size: int) -> dict[str, str | int]:
    return {"FLAGS_allocator_strategy": "auto_growth", "FLAGS_gpu_memory_limit_mb": size // MiB}
