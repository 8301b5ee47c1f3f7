"""Torch's CUDA allocator, which always grows on demand."""

from __future__ import annotations

import torch

from headrace.core import launchers
from headrace.core.sizes import format_size
from headrace.device.allocators import NoEffect


def usage(gpu: int | None) -> dict[str, int]:
    if gpu is None or not torch.cuda.is_initialized():
        return {}
    return {"in_use": torch.cuda.memory_allocated(gpu), "reserved": torch.cuda.memory_reserved(gpu)}


def flags() -> dict[str, str]:
    if not (torch.cuda.is_initialized() and hasattr(torch.cuda, "get_per_process_memory_fraction")):
        return {}
    fraction = torch.cuda.get_per_process_memory_fraction()
    return {"memory fraction": f"{fraction:.3g}"} if fraction < 1 else {}


def limit(size: int) -> None:
    if not torch.cuda.device_count():
        raise NoEffect("it sees no GPU, and host memory is not capped")

    def set_fractions() -> None:
        for gpu in _own_gpus():
            capacity = torch.cuda.get_device_properties(gpu).total_memory
            with torch.cuda.device(gpu):  # older releases would leave it the current one
                torch.cuda.set_per_process_memory_fraction(min(1.0, size / capacity), gpu)

    # Starting CUDA here would break processes forked later, and a later CUDA_VISIBLE_DEVICES.
    torch.cuda._lazy_call(set_fractions)
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
        held = max(torch.cuda.memory_reserved(gpu) for gpu in range(torch.cuda.device_count()))
        if held > size:
            raise NoEffect(f"it is too late for the {format_size(held)} already held; no more will be given")


def _own_gpus() -> list[int]:
    """Setting a cap can open a context on the GPU, so a rank leaves out those that are other ranks'."""
    gpus, rank = range(torch.cuda.device_count()), launchers.local_rank()
    if rank is None or launchers.local_ranks() < len(gpus):
        return list(gpus)
    return [gpu for gpu in gpus if gpu == rank % len(gpus) or torch.cuda.memory_reserved(gpu)]
