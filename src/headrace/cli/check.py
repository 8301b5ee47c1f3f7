"""`headrace check`: the faults in a data set, before training meets them."""

from __future__ import annotations

import json
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from headrace.cli.decoding import Background, Bits, decoding
from headrace.cli.report import fail, progress_bar
from headrace.core.errors import printable
from headrace.core.sizes import parse_size

if TYPE_CHECKING:
    from headrace.check.summary import Summary


def check(
    paths: Annotated[
        list[str],
        typer.Argument(
            help="A list, manifest, folder or Parquet file, or a URL. Several are checked for overlap."
        ),
    ],
    format: Annotated[str | None, typer.Option(help="The source that reads it; detected by default.")] = None,
    root: Annotated[str | None, typer.Option(help="Where its paths start.")] = None,
    split: Annotated[list[str] | None, typer.Option(help="One split; may be repeated.")] = None,
    encoding: Annotated[str | None, typer.Option(help="The text's encoding, if not UTF-8.")] = None,
    option: Annotated[
        list[str] | None, typer.Option("--option", "-o", help="Another argument of the source: boxes=xywh.")
    ] = None,
    bits: Bits = None,
    background: Background = "white",
    vocabulary: Annotated[str | None, typer.Option(help="The tokens that transcripts may use.")] = None,
    frame_ms: Annotated[float, typer.Option(min=0.01, help="The model's time for one token.")] = 20,
    batch_size: Annotated[int, typer.Option(min=1, help="For the suggested budget.")] = 64,
    size: Annotated[int, typer.Option(min=1, help="An image's side in the batch, for that too.")] = 224,
    memory: Annotated[str | None, typer.Option(help="The check's own budget, such as 256MiB.")] = None,
    workers: Annotated[int | None, typer.Option(min=0, help="Threads; by default one a core.")] = None,
    show: Annotated[int, typer.Option(min=0, help="How many findings of each kind to print.")] = 20,
    as_json: Annotated[bool, typer.Option("--json", help="Print every finding as JSON.")] = False,
    write_clean: Annotated[
        Path | None, typer.Option(help="Write the list here, without the records that have errors.")
    ] = None,
    report: Annotated[Path | None, typer.Option(help="Write an HTML report here.")] = None,
) -> None:
    """Decode every file of a data set, and report its faults by kind, with file and line.

    Exits with 0 if there are no errors, with 1 if there are, and with 2 if it could not run.
    """
    from headrace import audio
    from headrace.check import audio_probe, clean, image_probe
    from headrace.check.sets import open_sets
    from headrace.check.summary import Summary
    from headrace.check.survey import Survey

    began = time.perf_counter()
    try:
        if memory is not None:
            parse_size(memory, "--memory")
        options = _source_options(option or [], root=root, encoding=encoding)
        surveys = [Survey(one) for path in paths for one in open_sets(path, format, options, split or ())]
        if write_clean and (len(surveys) > 1 or write_clean == report):
            raise ValueError("--write-clean takes one set or one --split at a time, and a file of its own")
        if write_clean and surveys[0].opened.format == "parquet":
            raise ValueError('--write-clean writes no Parquet. To train past bad rows, pass on_error="drop".')
        if vocabulary and not any(survey.is_speech for survey in surveys):
            raise ValueError(f"--vocabulary is for speech, but this is read by {surveys[0].opened.format}")
        tokens = audio.Vocabulary(vocabulary) if vocabulary else None
        surveys[0].opened.files_read.update([vocabulary] if vocabulary else [])
        for out in filter(None, (write_clean, report)):
            clean.require_writable(str(out), surveys)
        with progress_bar("Checking", sum(len(survey.records) for survey in surveys)) as advance:
            for number, survey in enumerate(surveys):
                probe = (
                    audio_probe.AudioProbe(tokens, frame_ms)
                    if survey.is_speech
                    else image_probe.ImageProbe(survey.records, **decoding(bits, background))
                )
                survey.run(probe, memory, workers, advance)
                for earlier in surveys[:number]:
                    survey.find_overlap(earlier)
                    survey.compare_classes(earlier)
        summary = Summary(surveys, batch_size, size, time.perf_counter() - began)
        written = _write_files(summary, write_clean, report)
    except (OSError, ValueError, MemoryError, ImportError) as error:
        fail(error, 2)
    text = json.dumps(summary.as_json(), indent=2) if as_json else "\n".join(summary.lines(show))
    console_encoding = sys.stdout.encoding or "utf-8"
    typer.echo(text.encode(console_encoding, "backslashreplace").decode(console_encoding))
    for line in written:
        typer.echo(printable(line), err=as_json)
    raise typer.Exit(1 if summary.errors else 0)


def _source_options(pairs: list[str], **named: object) -> dict[str, Any]:
    options: dict[str, Any] = {name: str(value) for name, value in named.items() if value is not None}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            raise ValueError(f"--option takes name=value, not {pair!r}")
        options[name] = {"true": True, "false": False, "()": ()}.get(value.lower(), value.strip('"'))
    return options


def _write_files(summary: Summary, list_file: Path | None, report: Path | None) -> list[str]:
    from headrace.check.clean import replacing, write_clean
    from headrace.check.page import page

    said = []
    if list_file:
        said.append(f"Wrote {write_clean(summary.surveys[0], str(list_file))}")
    if report:
        with replacing(str(report)) as file:
            file.writelines(page(summary))
        said.append(f"Wrote the report to {report}")
    return said
