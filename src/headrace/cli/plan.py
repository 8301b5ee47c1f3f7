"""`headrace plan`: what a step needs, and what would make it fit."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib.util
import inspect
import json
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from headrace import device
from headrace.cli.report import fail
from headrace.core.sizes import parse_size
from headrace.device.backend import is_program
from headrace.device.predict import planning
from headrace.device.predict.plot import check_path

_RETURNS = "(model, loss_fn, batch, optimizer), a dict of hr.device.plan's arguments, a Program or a Plan"


def plan(
    target: Annotated[
        str, typer.Argument(metavar="FILE.py:FUNCTION", help=f"A function that returns {_RETURNS}.")
    ],
    memory: Annotated[str | None, typer.Option(help="The device's memory, such as 16GiB.")] = None,
    batch_size: Annotated[int | None, typer.Option(min=1, help="By default the example batch's.")] = None,
    margin: Annotated[
        float, typer.Option(min=0, max=0.99, help="The share to leave free.")
    ] = planning.MARGIN,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON, in bytes.")] = False,
    plot: Annotated[
        Path | None, typer.Option(help="Draw memory over the step: a PNG, SVG or PDF file.")
    ] = None,
) -> None:
    """Predict a training step's memory without allocating it, and say what would make it fit.

    Exits with 1 if it does not fit, and with 2 if it could not be planned.
    """
    try:
        if memory is not None:
            parse_size(memory, "--memory")
        if plot:
            check_path(plot)
        file, name = _find(target)
    except (OSError, ValueError, ImportError) as error:
        fail(error, 2)
    try:
        with contextlib.redirect_stdout(sys.stderr):  # what the file prints is not part of the answer
            found = _as_plan(_call(file, name), target, batch_size)
            report = found.report(memory, batch_size, margin)
            if plot:
                found.plot(plot, memory, batch_size)
    except Exception as error:
        _show_users_frames(error)
        fail(error, 2)
    typer.echo(json.dumps(dataclasses.asdict(report), indent=2) if as_json else report)
    raise typer.Exit(1 if report.fits is False else 0)


def _find(target: str) -> tuple[Path, str]:
    file, _, name = target.rpartition(":")
    if not file or not name.isidentifier():
        raise ValueError(f"expected FILE.py:FUNCTION, such as train.py:build, not {target!r}")
    if not Path(file).is_file():
        raise FileNotFoundError(f"there is no file {file}")
    return Path(file).absolute(), name


def _call(file: Path, name: str) -> Any:
    """The file is imported, so what stands under `if __name__ == "__main__"` does not run."""
    spec = importlib.util.spec_from_file_location("__headrace_plan__", file)
    if spec is None or spec.loader is None:
        raise ValueError(f"{file} is not a Python file")
    sys.path.insert(0, str(file.parent))
    sys.argv = [str(file)]
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not callable(function := getattr(module, name, None)):
        own = [key for key, v in vars(module).items() if inspect.isfunction(v) and v.__module__ == spec.name]
        raise ValueError(f"{file.name} has no function {name}. It has: {', '.join(own) or 'none'}")
    return function()


def _as_plan(result: Any, target: str, batch_size: int | None) -> device.Plan:
    if isinstance(result, device.Plan):
        return result
    if isinstance(result, tuple) and len(result) in (3, 4):
        result = dict(zip(("model", "loss_fn", "batch", "optimizer"), result, strict=False))
    elif is_program(result):
        result = {"model": result}
    if not isinstance(result, Mapping):
        raise TypeError(f"{target} must return {_RETURNS}, not {type(result).__name__}")
    if is_program(result.get("model")):
        result = {"batch": batch_size, **result}
    return device.plan(**result)


def _show_users_frames(error: Exception) -> None:
    """An error from the user's code needs its place. One of headrace's own is a whole message."""
    frames = traceback.extract_tb(error.__traceback__)
    ours = str(Path(device.__file__).parent.parent)
    if theirs := [frame for frame in frames if not frame.filename.startswith((ours, "<frozen"))]:
        lines = ["Traceback (most recent call last):\n", *traceback.format_list(theirs), type(error).__name__]
        typer.echo("".join(lines), err=True)
