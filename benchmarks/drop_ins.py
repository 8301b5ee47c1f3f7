"""A framework's DataLoader or its drop-in, on one Dataset: the standard job, or tiny samples."""

from __future__ import annotations

import importlib
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import report
from benchmarks.standard_job import time_epoch
from benchmarks.user_code import BATCH, dataset_of, opencv_job, torchvision_job

TINY_SAMPLES = 200_000


def main(framework: str, whose: str, workers: str, folder: str) -> None:
    original = importlib.import_module("torch.utils.data" if framework == "torch" else "paddle.io")
    kind = importlib.import_module(f"headrace.{framework}") if whose == "drop-in" else original
    items: Any
    if folder == "tiny":
        items, load = range(TINY_SAMPLES), partial(np.full, 8, dtype=np.float32)
    else:
        items = sorted(map(str, Path(folder).iterdir()))
        load = torchvision_job(pillow=False) if framework == "torch" else opencv_job()
    dataset = dataset_of(original.Dataset, items, lambda item: (load(item), 0))
    loader = kind.DataLoader(dataset, batch_size=BATCH, shuffle=True, num_workers=int(workers))
    report(rate=time_epoch(lambda: (samples for samples, _ in loader)))


if __name__ == "__main__":
    main(*sys.argv[1:])
