"""Running an unmodified script as far as its first training step, and no further."""

from __future__ import annotations

import contextlib
import importlib
import os
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, TextIO

import psutil
import typer

from headrace.core.imports import after_import

_EAGER = (
    "{} trains an eager model, and only a static program is planned from its script. "
    "Give FILE.py:FUNCTION, whose function returns (model, loss_fn, batch, optimizer)."
)


def run_to_first_step(
    script: Path,
    arguments: list[str],
    answer: Callable[[dict[str, Any], TextIO], None],
    refuse: Callable[[BaseException], NoReturn],
) -> NoReturn:
    """`answer` gets `plan`'s arguments and standard output. It and `refuse` may raise `typer.Exit`."""
    sys.stdout.flush()
    out = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what the script, its C++ and its workers print is not part of the answer

    def end(report: Callable[..., None], *details: Any) -> NoReturn:
        """No exception would do: the script's handlers and `finally` blocks might save a checkpoint."""
        status = 2
        try:
            sys.stdout.flush()
            report(*details)
        except typer.Exit as ending:
            status = ending.exit_code
        finally:
            _leave(status, out)

    def watch(framework: str) -> None:
        eager = ValueError(_EAGER.format(script.name))
        sys.modules[framework].Tensor.backward = lambda *_, **__: end(refuse, eager)
        if framework == "paddle":
            scripts = importlib.import_module("headrace.paddle.device.scripts")
            scripts.stop_at_first_step(lambda step: end(answer, step, out))

    for framework in ("paddle", "torch"):
        after_import(framework, "plan", watch)
    sys.argv, sys.path[0] = [str(script), *arguments], str(script.resolve().parent)
    ending = "ended"
    try:
        runpy.run_path(str(script), run_name="__main__")
    except SystemExit as error:
        ending = f"exited with {error.code!r}"
    except Exception as error:
        end(refuse, error)
    advice = "Its own arguments go after `--`. To plan what a function returns, give FILE.py:FUNCTION."
    end(refuse, ValueError(f"{script.name} {ending} before it ran a program that trains. {advice}"))


def _leave(status: int, out: TextIO) -> NoReturn:
    for stream in (out, sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    # The script's readers would wait for ever. The tracker stays, to remove their shared memory.
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if "resource_tracker" not in " ".join(child.cmdline()):
                child.kill()
    os._exit(status)
