"""`hr.device.explain`: an out-of-memory error in plain words."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field

import psutil

from headrace.core.errors import printable
from headrace.core.sizes import format_size
from headrace.device.allocators import allocator_of
from headrace.device.explaining import messages, nvml

_ENVIRONMENT = (
    "CUDA_VISIBLE_DEVICES",
    "PYTORCH_ALLOC_CONF",
    "PYTORCH_CUDA_ALLOC_CONF",
    "XLA_CLIENT_MEM_FRACTION",
    "XLA_PYTHON_CLIENT_ALLOCATOR",
    "XLA_PYTHON_CLIENT_MEM_FRACTION",
    "XLA_PYTHON_CLIENT_PREALLOCATE",
)


@dataclass(frozen=True)
class Explanation:
    """Print it. Sizes are in bytes, and None where nothing reports them."""

    framework: str | None
    gpu: int | None  # None for the host
    asked: int | None = None
    in_use: int | None = None
    reserved: int | None = None
    free: int | None = None
    capacity: int | None = None
    other_processes: dict[int, int] | None = None  # by process id
    flags: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def advice(self) -> list[str]:
        return list(self._advice())

    def _advice(self) -> Iterator[str]:
        asked = self.asked or 0
        if self.capacity and asked > self.capacity:
            yield "One tensor is larger than all the memory there is. Check the shapes at the failing line."
        others = sum((self.other_processes or {}).values())
        if others > asked:
            yield f"Other processes hold {format_size(others)}. Stop them, or use another GPU."
        if self.reserved and self.in_use and self.reserved - self.in_use > asked > 0:
            yield (
                f"{format_size(self.reserved - self.in_use)} is reserved but unused, in too small pieces."
                + (" Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True." * (self.framework == "torch"))
            )
        if self.gpu is not None:
            if self.flags.get("FLAGS_allocator_strategy", "auto_growth") != "auto_growth":
                yield "Paddle reserves most of the GPU at once. hr.device.limit makes it grow on demand."
            caps = self.flags.get("FLAGS_gpu_memory_limit_mb", "0"), self.flags.get("memory fraction", "0")
            if caps != ("0", "0"):
                yield "A cap is in force (see the flags). Raise it if the GPU has room."
        if self.framework in ("paddle", "torch"):
            yield "hr.device.Step runs a batch in micro-batches, with the same gradient."
            yield "`headrace plan` shows what holds the memory, and what would make the step fit."
            yield "Evaluate without gradients, and keep losses as numbers: a tensor holds its whole graph."
        else:
            yield "Use smaller batches or inputs."

    def __str__(self) -> str:
        place = "host memory" if self.gpu is None else f"memory on GPU {self.gpu}"
        sizes = {
            "asked for": self.asked,
            "in use": self.in_use,
            "reserved": self.reserved,
            "free": self.free,
            "capacity": self.capacity,
        }
        rows = [(name, format_size(size)) for name, size in sizes.items() if size is not None]
        if self.other_processes is not None:
            held = [f"{format_size(size)} by {_name(pid)}" for pid, size in self.other_processes.items()]
            rows.append(("other processes", ", ".join(held) or "none"))
        rows += [("flag", f"{name}={value}") for name, value in self.flags.items()]
        lines = [f"{self.framework or 'The program'} ran out of {place}."]
        lines += [f"  {name:<16} {text}" for name, text in rows]
        lines += [*self.notes, "What to try:", *(f"  - {advice}" for advice in self.advice)]
        return "\n".join(map(printable, lines))


class OutOfMemory(MemoryError):
    """Splitting the batch did not help. `half_applied` is whether the update may have been made in part."""

    def __init__(
        self, message: str, explanation: Explanation | None = None, half_applied: bool = False
    ) -> None:
        # Its advice is mostly to do what has just been tried.
        figures = str(explanation).partition("\nWhat to try:")[0] if explanation else ""
        super().__init__(f"{message}\n{figures}".rstrip())
        self.explanation, self.half_applied = explanation, half_applied


def explain(error: BaseException | str) -> Explanation:
    """What an out-of-memory error from Paddle, torch, JAX or NumPy means. It may be the text from a log.

    Call it in the `except` block: figures that the error lacks are read from the process as it is now.
    """
    if isinstance(error, OutOfMemory) and error.explanation:
        return error.explanation
    if not isinstance(error, (BaseException, str)):
        raise TypeError(f"explain takes an exception or its text, not {type(error).__name__}")
    failure = messages.allocation_failure(Exception(error) if isinstance(error, str) else error)
    if failure is None:
        raise ValueError(f"this is not an out-of-memory error: {printable(repr(error)[:200])}")
    text = str(failure)
    framework, gpu, figures = messages.framework_in(text), messages.gpu_in(text), messages.figures_in(text)
    if isinstance(error, str):  # from another process, of which this one's state says nothing
        return Explanation(framework, gpu, *_in_order(figures))
    allocator = allocator_of(framework)
    if framework == "jax" and gpu is None and allocator and allocator.usage(0):
        gpu = 0  # its message names no device
    others, notes = None, []
    if allocator:
        figures = allocator.usage(gpu) | figures
    if gpu is None:
        host, flags = _host()
        figures = host | figures
    else:
        flags = {name: os.environ[name] for name in _ENVIRONMENT if name in os.environ}
        flags |= allocator.flags() if allocator else {}
        try:
            device = nvml.read(gpu)
        except nvml.Unavailable as reason:
            notes.append(f"What other processes hold is unknown: {reason}")
        else:
            figures = {"free": device.free, "capacity": device.capacity} | figures
            others = {pid: size for pid, size in device.processes.items() if pid != os.getpid()}
            if others and os.getpid() not in device.processes:
                notes.append("One of those may be this process: in a container, process ids differ.")
    asked, in_use, reserved, free, capacity = _in_order(figures)
    return Explanation(framework, gpu, asked, in_use, reserved, free, capacity, others, flags, notes)


def is_at_host_cap(error: BaseException) -> bool:
    """Whether the host's memory ran out, in a process that has a limit on it."""
    failure = messages.allocation_failure(error)
    return failure is not None and messages.gpu_in(str(failure)) is None and bool(_host()[1])


def _in_order(figures: dict[str, int]) -> tuple[int | None, int | None, int | None, int | None, int | None]:
    get = figures.get
    return get("asked"), get("in_use"), get("reserved"), get("free"), get("capacity")


def _host() -> tuple[dict[str, int], dict[str, str]]:
    """The host's figures, and the process's limits on them."""
    machine, process = psutil.virtual_memory(), psutil.Process()
    own = process.memory_info()
    figures, flags = {"in_use": own.rss, "free": machine.available, "capacity": machine.total}, {}
    if sys.platform == "linux":
        for name, used in (("RLIMIT_DATA", own.data), ("RLIMIT_AS", own.vms)):
            cap = process.rlimit(getattr(psutil, name))[0]
            if cap != psutil.RLIM_INFINITY:
                flags[name] = format_size(cap)
                figures["capacity"] = min(figures["capacity"], cap)
                figures["free"] = min(figures["free"], max(0, cap - used))
    return figures, flags


def _name(pid: int) -> str:
    with contextlib.suppress(psutil.Error):
        return f"{psutil.Process(pid).name()} ({pid})"
    return f"process {pid}"
