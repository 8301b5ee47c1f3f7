"""The `headrace` command."""

from __future__ import annotations

from typing import Annotated

import typer

import headrace
from headrace.cli.bench import bench
from headrace.cli.check import check
from headrace.cli.plan import plan
from headrace.cli.run import run

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(bench)
app.command()(check)
app.command()(plan)
# Everything after the script's name is the script's.
app.command(context_settings={"allow_interspersed_args": False})(run)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"headrace {headrace.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Feed training within a memory budget."""


def main() -> None:
    app(prog_name="headrace")
