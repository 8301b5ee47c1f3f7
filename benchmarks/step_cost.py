"""How much longer a training step takes while one worker feeds it the standard job."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

import headrace as hr
from benchmarks.epochs import AUGMENT
from benchmarks.harness import report
from benchmarks.user_code import BATCH, dataset_of, torchvision_job

STEPS = 40


def launching() -> Callable[[], None]:
    """Many tiny ops, which is all that the CPU does in a GPU's step."""
    layers = [layer for _ in range(150) for layer in (torch.nn.Linear(4, 4), torch.nn.ReLU())]
    network = torch.nn.Sequential(*layers)
    optimizer = torch.optim.SGD(network.parameters(), 0.01)

    def step() -> None:
        for _ in range(10):
            optimizer.zero_grad()
            network(torch.ones(2, 4)).sum().backward()
            optimizer.step()

    return step


def pure_python() -> None:
    total = 0
    for number in range(2_500_000):
        total += number


def batches_from(loader: str, files: list[str]) -> Iterator[Any]:
    if loader == "torch":
        dataset = dataset_of(torch.utils.data.Dataset, files, torchvision_job(pillow=False))
        return iter(torch.utils.data.DataLoader(dataset, BATCH, shuffle=True, num_workers=1))
    pipeline = hr.Pipeline(files).shuffle().map(AUGMENT).batch(BATCH)
    return iter(hr.Loader(pipeline, workers=1, executor=loader, to="torch"))  # type: ignore[arg-type]


def seconds(step: Callable[[], None], batches: Iterator[Any], count: int) -> float:
    began = time.perf_counter()
    for _ in range(count):
        next(batches, None)
        step()
    return (time.perf_counter() - began) / count


def slowdown(step: Callable[[], None], loader: str, files: list[str]) -> float:
    """Against the step alone, before and after. Waiting for any batch but the first counts."""
    step()
    before, batches = seconds(step, iter(()), STEPS // 2), batches_from(loader, files)
    next(batches)
    fed = seconds(step, batches, STEPS)
    del batches
    return 2 * fed / (before + seconds(step, iter(()), STEPS // 2))


if __name__ == "__main__":
    torch.set_num_threads(1)
    name, paths = sys.argv[1], sorted(map(str, Path(sys.argv[2]).iterdir()))
    paths *= -(-(STEPS + 5) * BATCH // len(paths))
    report(launching=slowdown(launching(), name, paths), python=slowdown(pure_python, name, paths))
