"""`headrace bench`: how fast the user's own images load, and in how much memory."""

from __future__ import annotations

import dataclasses
import json
from typing import Annotated, Any

import numpy as np
import typer

import headrace as hr
from headrace import vision
from headrace.cli.decoding import Background, Bits, decoding
from headrace.cli.report import fail, peak_resident_bytes, progress_bar
from headrace.core.errors import printable
from headrace.core.sizes import format_size
from headrace.io import paths
from headrace.plan.stream import origin_of
from headrace.sources.tables.parquet import names_parquet
from headrace.vision.render import kernels

_WINDOW = 1000
_KERNELS = {
    "avx2": "compiled, AVX2",
    "neon": "compiled, NEON",
    "portable": "compiled, without vector instructions",
    "fallback": "the slow path is in use: the C kernels were not built. Install a C compiler and reinstall.",
}


def bench(
    path: Annotated[
        str,
        typer.Argument(help="A folder of images, a list of paths and labels, or Parquet; any may be a URL."),
    ],
    root: Annotated[str | None, typer.Option(help="Where the list's paths start.")] = None,
    split: Annotated[str | None, typer.Option(help="One of the folder's splits.")] = None,
    encoding: Annotated[str | None, typer.Option(help="The list's encoding, if not UTF-8.")] = None,
    media: Annotated[str | None, typer.Option(help="The Parquet column that holds the images.")] = None,
    bits: Bits = None,
    background: Background = "white",
    batch_size: Annotated[int, typer.Option(min=1, help="Images in a batch.")] = 64,
    size: Annotated[int, typer.Option(min=1, help="The side of the crop, in pixels.")] = 224,
    memory: Annotated[str | None, typer.Option(help="The budget, such as 256MiB.")] = None,
    workers: Annotated[int | None, typer.Option(min=0, help="Threads; by default one a core.")] = None,
    images: Annotated[
        int, typer.Option(min=0, help="How many to load, repeating a smaller set; 0 is one epoch.")
    ] = 5000,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Time a random crop, flip and normalisation of your images, and name the bottleneck.

    Exits with 1 if any image failed, and with 2 if it could not run.
    """
    try:
        with paths.remembering():
            is_table = names_parquet(path)
            is_list = not (is_table or paths.isdir(path))
            if is_table:
                rows = _rows(path, root, split, media)
            elif is_list:
                records = hr.sources.image_list(path, root, encoding=encoding, classes=())
            else:
                records = hr.sources.image_folder(path, split=split, classes=())
        count = rows.length(0, 1) if is_table else len(records)
        total = images or count
        # One long epoch, so that a small set is not timed on starting and stopping.
        repeats, steps = -(-total // count), -(-total // batch_size) if is_table and images else None
        chosen: hr.Pipeline | hr.Stream
        if is_table:
            chosen = hr.Stream(
                dataclasses.replace(rows, groups=np.tile(rows.groups, (repeats + 1 if steps else 1, 1)))
            )
            chosen = chosen.shuffle(_WINDOW)
        else:
            chosen = hr.concat(*[records.shuffle()] * repeats)[:total]
        ops = vision.RandomResizedCrop(size), vision.Flip(), vision.Normalize()
        load = vision.Load(*ops, **decoding(bits, background))
        pipeline = chosen.map(load).batch(batch_size)
        allowed = max(100, total // 2)
        with hr.Loader(
            pipeline,
            memory=memory,
            workers=workers,
            world_size=1,
            on_error="drop",
            max_failures=allowed,
            steps=steps,
        ) as loader:
            _drain(loader, total)
            stats = loader.stats()
    except hr.TooManyFailures as error:
        advice = "\nIf the list's paths start elsewhere, pass --root." if is_list else ""
        fail(RuntimeError(f"{error}{advice}"), 2)
    except (OSError, ValueError, ImportError, hr.BudgetError) as error:
        fail(error, 2)
    failures = list(dict.fromkeys(map(str, loader.failures)))
    if as_json:
        extra = {
            "records": count,
            "images_per_second": stats.samples_per_second,
            "process_peak_bytes": peak_resident_bytes(),
            "kernels": kernels.IN_USE,
            "failed": failures,
        }
        typer.echo(json.dumps(extra | dataclasses.asdict(stats), indent=2))
    else:
        what = f"{count:,} {'rows' if is_table else 'files'}"
        typer.echo(f"{stats.samples_per_second:,.0f} images/s from {what}, {stats.workers} workers")
        typer.echo(f"process    {format_size(peak_resident_bytes())} at peak")
        typer.echo(f"kernels    {_KERNELS[kernels.IN_USE]}\n{stats}")
        for failure in failures[:10]:
            typer.echo(f"failed     {failure}")
    raise typer.Exit(1 if failures else 0)


def _rows(path: str, root: str | None, split: str | None, media: str | None) -> Any:
    """Only the images are read: other columns may not be fit to be batched."""
    if split:
        raise ValueError("Parquet takes no --split: name a split's files, as in 'train-*.parquet'")
    shards: Any = origin_of(hr.sources.parquet(path, root=root, media=media))
    if (column := shards.fields.media) is None:
        has = ", ".join(shards.fields.columns)
        raise ValueError(f"{printable(path)} has no one column of images among {has}. Pass --media.")
    return dataclasses.replace(
        shards, fields=dataclasses.replace(shards.fields, columns=(column,), label=None)
    )


def _drain(loader: hr.Loader, total: int) -> None:
    with progress_bar("Loading", total) as advance:
        for batch in loader:
            advance(len(batch["image"]))
