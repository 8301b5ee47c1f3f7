"""What the commands have in common when they speak."""

from __future__ import annotations

import sys
from typing import NoReturn

import psutil
import typer

from headrace.core.errors import printable


def fail(error: BaseException, status: int) -> NoReturn:
    """End with the error's message and notes, and no traceback."""
    text = "\n".join([f"headrace: {error}", *getattr(error, "__notes__", ())])
    typer.echo("\n".join(map(printable, text.split("\n"))), err=True)
    raise typer.Exit(status)


def peak_resident_bytes() -> int:
    """The most memory that this process has had, by the operating system's count."""
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    if sys.platform == "linux":  # getrusage would include the parent's peak before the exec
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) << 10 for line in status if line.startswith("VmHWM"))
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
