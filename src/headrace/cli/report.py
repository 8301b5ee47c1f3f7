"""What the commands have in common when they speak."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NoReturn

import psutil
import typer

from headrace.core.errors import printable


def fail(error: BaseException, status: int) -> NoReturn:
    """End with the error's message and notes, and no traceback."""
    text = "\n".join([f"headrace: {error}", *getattr(error, "__notes__", ())])
    typer.echo("\n".join(map(printable, text.split("\n"))), err=True)
    raise typer.Exit(status)


@contextmanager
def progress_bar(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Gives the function that advances it. It shows only on a terminal."""
    from rich.console import Console  # not above, since `headrace run` shares the script's process
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        yield partial(progress.advance, progress.add_task(title, total=total))


def peak_resident_bytes() -> int:
    """The most memory that this process has had, by the operating system's count."""
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    if sys.platform == "linux":  # getrusage would include the parent's peak before the exec
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) << 10 for line in status if line.startswith("VmHWM"))
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
