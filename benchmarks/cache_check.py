"""The share of a cached epoch that goes into checking that the cache is still right."""

from __future__ import annotations

import contextlib
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from PIL import Image

import headrace as hr
from benchmarks import harness
from benchmarks.epochs import AUGMENT
from benchmarks.user_code import BATCH
from headrace.cache import entries
from headrace.cache.entries import Entries
from headrace.cache.mapping import Mapped
from headrace.cache.spot_checks import SpotChecks
from headrace.vision import Load, Resize

PAIRS = 31


def measure(copies: Path) -> None:
    files = sorted(map(str, copies.iterdir()))

    def own(number: int) -> dict[str, Any]:
        with Image.open(files[number]) as image:
            return {"image": np.asarray(image.convert("RGB").resize((341, 256)))}

    sets = {
        "Load(Resize(256))": hr.Pipeline(files).map(Load(Resize(256))),
        "a function that opens each file with Pillow": hr.Pipeline(range(len(files))).map(own),
    }
    rows = []
    for number, (name, pipeline) in enumerate(sets.items()):
        folder = copies.with_name(f"checked-{number}")
        _seconds(pipeline, folder)
        costs = []
        for pair in range(PAIRS):
            times = {}
            for is_checked in (True, False)[:: 1 if pair % 2 else -1]:
                with contextlib.nullcontext() if is_checked else _unchecked():
                    times[is_checked] = _seconds(pipeline, folder)
            costs.append(100 * (1 - times[False] / times[True]))
        rows.append([name, "{1:.1f}% ({0:.1f} to {2:.1f})".format(*statistics.quantiles(costs))])
    harness.print_table(
        "Checking, of a loader's first two cached epochs", ["Cached", "median (quartiles)"], rows
    )


def _seconds(pipeline: hr.Pipeline, folder: Path) -> float:
    with hr.Loader(pipeline.cache(folder).shuffle().map(AUGMENT).batch(BATCH), executor="threads") as loader:
        began = time.perf_counter()
        for _ in range(2):
            for _ in loader:
                pass
        return time.perf_counter() - began


@contextlib.contextmanager
def _unchecked() -> Iterator[None]:
    """Without remaking hits, watching opened files or watching the cache's own."""
    start = Mapped.__init__

    def trusting(mapping: Mapped, descriptor: int) -> None:
        start(mapping, descriptor)
        mapping.may_be_read = mapping.is_intact = (1).__bool__

    with (
        mock.patch.object(SpotChecks, "is_due", lambda *_: False),
        mock.patch.object(SpotChecks, "would_be_due", lambda *_: False),
        mock.patch.object(entries, "_changed", lambda _: []),
        mock.patch.object(Entries, "_are_unchanged", lambda *_: True),
        mock.patch.object(Mapped, "__init__", trusting),
    ):
        yield
