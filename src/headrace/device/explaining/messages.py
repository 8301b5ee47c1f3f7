"""Recognising the frameworks' out-of-memory errors, reading their figures, and saying what they left."""

from __future__ import annotations

import re
from collections.abc import Iterator

from headrace.core.errors import BudgetError

UNCHANGED = "The model and the optimiser are as they were before this step."
HALF_APPLIED = (
    "Some parameters and optimiser state may have been updated, and others not. "
    "Load a checkpoint, and make a new Step."
)

# oneDNN drops the status. What it does not support fails earlier, for the primitive's descriptor.
_ONEDNN = r"could not (create|execute) a (primitive|memory)(?! desc)"
# The type says little: torch raises RuntimeError on a CPU, and Paddle wraps errors from a backward pass.
_OUT_OF_MEMORY = re.compile(
    r"(CUDA|HIP|XPU|MPS backend|error:) out of memory|DefaultCPUAllocator: (can't allocate|not enough) memory"
    r"|Fail to alloc memory|Out of memory error on|RESOURCE_EXHAUSTED:.*[Oo]ut of memory"
    r"|CU[A-Z]+_\w*ALLOC\w*_FAILED|std::bad_alloc|cudaErrorMemoryAllocation|CUDA_ERROR_OUT_OF_MEMORY"
    r"|CUDA error\(2\)|CUFFT error\(2\)|Cannot allocate \S+ in GPU"  # Paddle, the last in 1.x
    r"|Triton Error \[\w+\]:.*out of memory"
    r"|Cuda failure (2 )?'out of memory'|Failed to CUDA (host )?c?alloc"  # NCCL
    rf"|{_ONEDNN}|posix_memalign failed"  # the last is NNPACK's
)
_PADDLE = r"ResourceExhausted|Out of memory error on|paddle|CU[A-Z]+ error\(\d+\)|Cannot allocate \S+ in GPU"
_TORCH = r"PyTorch|torch|DefaultCPUAllocator|CUDA (out of|error:)|cuFFT error:|Triton Error"
_SIZE = r"(\d+(?:\.\d+)?) ?([kKMGTP]?)(?:i?B|bytes|size)"
_FIGURES = {
    "asked": (
        rf"(?:[Tt]ried to allocate|to allocate|Cannot allocate|alloc memory of|allocating) {_SIZE}",
        rf"Failed to CUDA [a-z ]+ {_SIZE}",
    ),
    "in_use": (rf"{_SIZE} is allocated by PyTorch", rf"{_SIZE} already allocated"),
    "idle": (rf"{_SIZE} is reserved by PyTorch but unallocated",),
    "reserved": (rf"{_SIZE} reserved in total",),
    "free": (rf"{_SIZE} (?:is )?free", rf"available (?:memory is only )?{_SIZE}"),
    "capacity": (rf"total capaci?ty of {_SIZE}", rf"{_SIZE} total capacity", r"B ?total (\d+)()"),
    "taken": (rf"{_SIZE} memory has been allocated",),  # Paddle: by anyone on that GPU
}


def causes(error: BaseException, incidental: bool = False) -> Iterator[BaseException]:
    """The error and those behind it. `incidental` follows errors that were merely being handled."""
    seen: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and link not in seen:
        yield link
        seen.append(link)
        link = link.__cause__ or (link.__context__ if incidental else None)


def allocation_failure(error: BaseException) -> BaseException | None:
    """The allocator's own error, if one is behind this."""
    found = None
    for cause in causes(error):
        by_type = isinstance(cause, MemoryError) or type(cause).__name__ == "OutOfMemoryError"
        if (by_type and not isinstance(cause, BudgetError)) or _OUT_OF_MEMORY.search(str(cause)):
            found = cause
    return found


def is_out_of_memory(error: BaseException) -> bool:
    return allocation_failure(error) is not None


def is_from_onednn(error: BaseException) -> bool:
    return any(re.search(_ONEDNN, str(cause)) for cause in causes(error))


def figures_in(message: str) -> dict[str, int]:
    """Every framework counts in powers of 1024, whether it writes GiB or GB."""
    figures = {}
    for name, patterns in _FIGURES.items():
        if match := next(filter(None, (re.search(pattern, message) for pattern in patterns)), None):
            figures[name] = int(float(match[1]) * 1024 ** " KMGTP".index(match[2].upper() or " "))
    if "idle" in figures and "in_use" in figures:
        figures["reserved"] = figures["in_use"] + figures["idle"]
    if "taken" in figures and "free" in figures:
        figures["capacity"] = figures["taken"] + figures["free"]
    return figures


def framework_in(message: str) -> str | None:
    if re.search(_PADDLE, message):
        return "paddle"
    if "RESOURCE_EXHAUSTED" in message:
        return "jax"
    return "torch" if re.search(_TORCH, message) else None


def gpu_in(message: str) -> int | None:
    """The number of the GPU that the message is about, or None if it names none."""
    if match := re.search(r"GPU[ :](\d+)", message):
        return int(match[1])
    return 0 if re.search(r"CUDA|[Cc]uda|CU(BLAS|DNN|FFT|RAND|SOLVER|SPARSE)|NCCL|Triton", message) else None
