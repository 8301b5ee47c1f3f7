"""`headrace plan`: what a step needs, and what would make it fit."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib.util
import inspect
import json
import sys
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, NoReturn, TextIO

import typer

from headrace import device
from headrace.cli import hooks
from headrace.cli.plan_script import run_to_first_step
from headrace.cli.report import fail
from headrace.core.sizes import parse_size
from headrace.device.backend import is_program
from headrace.device.predict import planning
from headrace.device.predict.plot import check_path

_RETURNS = "(model, loss_fn, batch, optimizer), a dict of hr.device.plan's arguments, a Program or a Plan"
_FIRST_STEP = "This is the script's first training step. Programs that it would run later are not counted."


def plan(
    target: Annotated[
        str,
        typer.Argument(
            metavar="FILE.py[:FUNCTION]",
            help=f"A script that trains a static or fluid program, or a function that returns {_RETURNS}.",
        ),
    ],
    arguments: Annotated[
        list[str] | None, typer.Argument(help="The script's own arguments, after --.")
    ] = None,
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

    A script runs until its first training step, which is planned and not run.
    Exits with 1 if it does not fit, and with 2 if it could not be planned.
    """
    try:
        if memory is not None:
            parse_size(memory, "--memory")
        if plot:
            check_path(plot)
            plot = plot.absolute()  # the script may change directory
        file, name = _find(target)
    except (OSError, ValueError, ImportError) as error:
        fail(error, 2)

    def answer(make: Callable[[], device.Plan], notes: list[str], out: TextIO) -> NoReturn:
        try:
            with contextlib.redirect_stdout(sys.stderr):  # what the file prints is not part of the answer
                found = make()
                report = found.report(memory, batch_size, margin)
                report.notes[:0] = notes
                if plot:
                    found.plot(plot, memory, batch_size)
        except Exception as error:
            _refuse(error)
        typer.echo(json.dumps(dataclasses.asdict(report), indent=2) if as_json else report, out)
        raise typer.Exit(1 if report.fits is False else 0)

    def answer_for_step(step: dict[str, Any], out: TextIO) -> NoReturn:
        answer(lambda: device.plan(**step), [_FIRST_STEP], out)

    hooks.install()
    if name is None:
        run_to_first_step(file, arguments or [], answer_for_step, _refuse)
    answer(lambda: _as_plan(_call(file, name, arguments or []), target, batch_size), [], sys.stdout)


def _find(target: str) -> tuple[Path, str | None]:
    """The file, and the function if one is named."""
    file, _, name = target.rpartition(":")
    is_script = not file or not name.isidentifier()
    if not (path := Path(target if is_script else file)).is_file():
        raise FileNotFoundError(f"there is no file {path}")
    return path.absolute(), None if is_script else name


def _call(file: Path, name: str, arguments: list[str]) -> Any:
    """The file is imported, so what stands under `if __name__ == "__main__"` does not run."""
    spec = importlib.util.spec_from_file_location("__headrace_plan__", file)
    if spec is None or spec.loader is None:
        raise ValueError(f"{file} is not a Python file")
    sys.path.insert(0, str(file.parent))
    sys.argv = [str(file), *arguments]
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


def _refuse(error: BaseException) -> NoReturn:
    """An error from the user's code needs its place. One of headrace's own is a whole message."""
    frames = traceback.extract_tb(error.__traceback__)
    ours = str(Path(device.__file__).parent.parent)
    if theirs := [frame for frame in frames if not frame.filename.startswith((ours, "<frozen"))]:
        lines = ["Traceback (most recent call last):\n", *traceback.format_list(theirs), type(error).__name__]
        typer.echo("".join(lines), err=True)
    fail(error, 2)
