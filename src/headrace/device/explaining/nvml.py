"""What NVIDIA's driver says of a GPU. It needs `nvidia-ml-py`, and starts no CUDA context."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any


class Unavailable(Exception):
    """The message says why the driver cannot be asked."""


@dataclass(frozen=True)
class Gpu:
    capacity: int
    free: int
    processes: dict[int, int]  # bytes by process id


def read(index: int) -> Gpu:
    """The GPU that the frameworks call `index`."""
    try:
        import pynvml
    except ImportError:
        raise Unavailable("it needs NVML: pip install nvidia-ml-py") from None
    try:
        pynvml.nvmlInit()
        try:
            handle = _handle(pynvml, index)
            memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
            running = [
                *pynvml.nvmlDeviceGetComputeRunningProcesses(handle),
                *pynvml.nvmlDeviceGetGraphicsRunningProcesses(handle),
            ]
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        raise Unavailable(f"NVML says: {error}") from None
    # Windows gives no figure for a process.
    return Gpu(memory.total, memory.free, {p.pid: p.usedGpuMemory for p in running if p.usedGpuMemory})


def _handle(pynvml: Any, index: int) -> Any:
    """NVML counts all GPUs, and CUDA only the visible ones."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = [name.strip() for name in visible.split(",")] if visible is not None else None
    if names is not None and not (index < len(names) and names[index] not in ("", "-1")):
        raise Unavailable(f"CUDA_VISIBLE_DEVICES hides GPU {index}")
    name = names[index] if names else str(index)
    if name.isdecimal():
        return pynvml.nvmlDeviceGetHandleByIndex(int(name))
    return pynvml.nvmlDeviceGetHandleByUUID(name)
