"""`headrace run`: an unmodified script, with the drop-ins in place."""

from __future__ import annotations

import builtins
import enum
import os
import sys
import time
from functools import partial
from pathlib import Path
from types import ModuleType, TracebackType
from typing import Annotated

import typer

from headrace.cli import hooks, uncovered
from headrace.cli.report import fail
from headrace.cli.watch import Watch
from headrace.core import host
from headrace.core.sizes import format_size, parse_size
from headrace.dropin import defaults
from headrace.dropin.fusing import findings
from headrace.engine.run import resources

_SHOWN_FAILURES = 10


class OnError(str, enum.Enum):
    RAISE = "raise"
    DROP = "drop"
    REPLACE = "replace"


def run(
    script: Annotated[Path, typer.Argument(help="The Python script.", exists=True, dir_okay=False)],
    arguments: Annotated[list[str] | None, typer.Argument(help="The script's own arguments.")] = None,
    memory: Annotated[
        str | None, typer.Option(help="The budget that all its loaders share, such as 1GiB.")
    ] = None,
    on_error: Annotated[OnError | None, typer.Option(help="What a failing sample does.")] = None,
    max_failures: Annotated[int | None, typer.Option(min=0, help="How many may fail in an epoch.")] = None,
    fuse: Annotated[
        bool, typer.Option("--fuse", help="Run the datasets' known image transforms on the native path.")
    ] = False,
    check_finite: Annotated[
        bool, typer.Option("--check-finite", help="Stop at the first NaN or infinity in a Python op.")
    ] = False,
    allow_uncovered: Annotated[
        bool,
        typer.Option("--allow-uncovered", help="Start even if it names parts of fluid that are lacking."),
    ] = False,
) -> None:
    """Run a script with its DataLoaders, Paddle readers and paddle.fluid on headrace, and report on them."""
    settings = {
        "MEMORY": memory,
        "ON_ERROR": on_error and on_error.value,
        "MAX_FAILURES": max_failures,
        "FUSE": 1 if fuse else None,
        "CHECK_FINITE": 1 if check_finite else None,
    }
    try:
        if memory is not None:
            parse_size(memory, "--memory")
        os.environ.update(
            {f"HEADRACE_{name}": str(value) for name, value in settings.items() if value is not None}
        )
        host.default_budget()
    except ValueError as error:
        fail(error, 2)
    _list_uncovered(script, allow_uncovered)
    resources.census = census = resources.Census()
    hooks.install()
    sys.argv = [str(script), *(arguments or ())]
    script = script.absolute()
    sys.path[0] = str(script.resolve().parent)
    watch = Watch(census, host.default_budget(), partial(typer.echo, err=True))
    began, process = time.perf_counter(), os.getpid()
    try:
        _run_as_main(script)
    except (Exception, KeyboardInterrupt) as error:
        sys.excepthook(type(error), error.with_traceback(_from_script(error, script)), error.__traceback__)
        raise SystemExit(130 if isinstance(error, KeyboardInterrupt) else 1) from None
    finally:
        if os.getpid() == process:
            sys.stdout.flush()
            report = _report(census, watch.peak(), time.perf_counter() - began)
            typer.echo("\n".join([report, *watch.findings()]), err=True)


def _list_uncovered(script: Path, allowed: bool) -> None:
    if not (uses := uncovered.uncovered_in(script)):
        return
    typer.echo(f"headrace: {uncovered.describe(uses)}", err=True)
    if not allowed and any(use.is_reached for use in uses):
        advice = (
            "it was not started. Write these parts with today's Paddle, or run it on Paddle 1.8.\n"
            "  If it never gets to them, pass --allow-uncovered."
        )
        fail(NotImplementedError(advice), 1)


def _run_as_main(script: Path) -> None:
    """Unlike runpy, this leaves the script as `__main__` for its threads and exit handlers."""
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module).update(__file__=str(script), __builtins__=builtins)
    exec(compile(script.read_bytes(), str(script), "exec", dont_inherit=True), vars(module))


def _from_script(error: BaseException, script: Path) -> TracebackType | None:
    """The traceback as Python itself would show it, without this command's frames."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename != str(script):
        frames = frames.tb_next
    return frames


def _report(census: resources.Census, process_peak: int, seconds: float) -> str:
    lines = ["", f"headrace: peak memory {format_size(process_peak)} in all"]
    if not any(meter.samples or meter.failures for meter in census.meters):
        return "\n".join(
            [*lines, "headrace: no DataLoader or threaded reader delivered anything in this process"]
        )
    held = max(budget.peak for budget in census.budgets)
    budget = next(budget for budget in census.budgets if budget.peak == held)
    lines[-1] += f"; loaders held at most {format_size(held)} of {format_size(budget.limit)}"
    waited = sum(meter.wait_seconds for meter in census.meters if not meter.is_inner)
    lines.append(f"headrace: waited for data {waited:.1f} s of {seconds:.1f} s")
    lines += findings.report(census.meters, defaults.fuse())
    failed = sum(meter.failures for meter in census.meters)
    lines.append(f"headrace: {failed:,} failed sample{'s' * (failed != 1)}")
    distinct = dict.fromkeys(str(failure) for failures in census.failures for failure in failures)
    return "\n".join(lines + [f"  {text[:300]}" for text in list(distinct)[:_SHOWN_FAILURES]])
