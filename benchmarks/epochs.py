"""The standard job over several epochs: on the files with the entropy index, or from decoded images."""

from __future__ import annotations

import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import headrace as hr
from benchmarks import standard_job
from benchmarks.harness import MiB, report
from benchmarks.standard_job import time_epoch
from benchmarks.user_code import BATCH, SIDE, opencv_job
from headrace.vision import Flip, Load, Normalize, RandomResizedCrop, Resize

AUGMENT = Load(RandomResizedCrop(SIDE), Flip(), Normalize())


def with_headrace(files: list[str], folder: str, variant: str) -> None:
    pipeline = hr.Pipeline(files)
    if variant == "cached":
        pipeline = pipeline.map(Load(Resize(256))).cache(folder)
    if variant == "256MiB, folder":
        os.environ["HEADRACE_CACHE"] = folder
    memory = "256MiB" if variant.startswith("256MiB") else None
    loader = hr.Loader(pipeline.shuffle().map(AUGMENT).batch(BATCH), memory=memory)
    rates = [time_epoch(lambda: (batch["image"] for batch in loader)) for _ in range(4)]
    stats, memory_now = loader.stats(), psutil.Process().memory_info()
    unmapped = memory_now.rss - getattr(memory_now, "shared", 0)
    sizes = {"index": stats.index_bytes, "held": stats.peak_bytes, "unmapped": unmapped}
    report(
        first=rates[0], second=rates[1], rate=rates[-1], **{name: size / MiB for name, size in sizes.items()}
    )


def with_peer(files: list[str], name: str) -> None:
    """A peer keeps nothing from one epoch to the next, so the better of two stands for its later ones."""
    epoch = standard_job.CONTESTANTS[name](files)
    rates = [time_epoch(epoch) for _ in range(2)]
    report(first=rates[0], second=max(rates), rate=max(rates))


def with_grain_on_decoded(files: list[str], folder: str) -> None:
    """The same images at 256 pixels, in one mapped file."""
    import grain

    places, resize = [], Load(Resize(256))
    with open(Path(folder, "pixels"), "wb") as file:
        for path in files:
            places.append((file.tell(), (pixels := resize(path)["image"]).shape))
            file.write(pixels.data)
    mapped = np.asarray(np.memmap(file.name, np.uint8, "r"))

    def read(place: Any) -> Any:
        return np.ndarray(place[1], np.uint8, mapped, place[0])

    batches = grain.MapDataset.source(places).shuffle(seed=0).map(opencv_job(read)).batch(BATCH)
    options = grain.ReadOptions(
        num_threads=standard_job.WORKERS, prefetch_buffer_size=2 * standard_job.WORKERS
    )
    report(rate=max(time_epoch(lambda: batches.to_iter_dataset(options)) for _ in range(3)))


if __name__ == "__main__":
    name, variant, copies = sys.argv[1:]
    paths = sorted(map(str, Path(copies).iterdir()))
    with tempfile.TemporaryDirectory(dir=Path(copies).parent) as scratch:
        if name == "headrace":
            with_headrace(paths, scratch, variant)
        elif variant == "cached":
            with_grain_on_decoded(paths, scratch)
        else:
            with_peer(paths, name)
