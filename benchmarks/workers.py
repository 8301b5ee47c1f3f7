"""The standard job at a given number of workers: with `Load`, with a function of the user's, or by a peer."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import psutil

import headrace as hr
from benchmarks import standard_job
from benchmarks.epochs import AUGMENT
from benchmarks.harness import MiB, proportional_size, report
from benchmarks.user_code import BATCH, opencv_job, torchvision_job


def pss_in(batches: Iterable[Any]) -> float:
    """In mid-epoch. A peak would count shared pages many times over, as processes come and go."""
    batches = iter(batches)
    for _ in zip(range(20), batches, strict=False):
        pass
    return sum(map(proportional_size, [psutil.Process(), *psutil.Process().children(recursive=True)])) / MiB


def with_headrace(files: list[str], job: str, executor: Any, workers: int) -> None:
    load = AUGMENT if job == "Load" else opencv_job() if job == "opencv" else torchvision_job(pillow=True)
    began = time.perf_counter()
    with hr.Loader(
        hr.Pipeline(files).shuffle().map(load).batch(BATCH), executor=executor, workers=workers
    ) as loader:
        loader.peek()
        first_batch = time.perf_counter() - began
        rates = [
            standard_job.time_epoch(lambda: (batch["image"] if job == "Load" else batch for batch in loader))
            for _ in range(2)
        ]
        report(first_batch=first_batch, rate=rates[1], pss=pss_in(loader))


if __name__ == "__main__":
    name, kind, count, copies = sys.argv[1:]
    paths, standard_job.WORKERS = sorted(map(str, Path(copies).iterdir())), int(count)
    if name == "peer":
        epoch = standard_job.CONTESTANTS[kind](paths)
        report(rate=max(standard_job.time_epoch(epoch) for _ in range(2)), pss=pss_in(epoch()))
    else:
        with_headrace(paths, name, kind, int(count))
