"""Three epochs of a small network in torch on the standard job, fed by headrace or by torch's own loader."""

from __future__ import annotations

import sys
import time
from pathlib import Path

import torch
from torch import nn

from benchmarks import standard_job
from benchmarks.harness import report

EPOCHS, FILES = 3, 2000

if __name__ == "__main__":
    name, folder = sys.argv[1:]
    files = sorted(map(str, Path(folder).iterdir()))[:FILES]
    torch.set_num_threads(1)  # the other cores are the loader's, as they would be beside a GPU
    layers = nn.Conv2d(3, 16, 8, 8), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1)
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(32, 10))
    optimizer, began, computing = torch.optim.SGD(model.parameters(), 0.01), time.perf_counter(), 0.0
    epoch = standard_job.CONTESTANTS[name](files)
    for _ in range(EPOCHS):
        for images in epoch():
            arrived = time.perf_counter()
            optimizer.zero_grad()
            nn.functional.cross_entropy(
                model(torch.as_tensor(images)), torch.arange(len(images)) % 10
            ).backward()
            optimizer.step()
            computing += time.perf_counter() - arrived
    seconds = time.perf_counter() - began
    report(rate=EPOCHS * len(files) / seconds, seconds=seconds, waiting=seconds - computing)
