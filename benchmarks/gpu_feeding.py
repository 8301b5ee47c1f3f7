"""The standard job on its way to torch's device: train|workers LOADER FOLDER gpu|cpu."""

from __future__ import annotations

import importlib.util
import itertools
import random
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

import headrace as hr
from benchmarks import device_models, user_code
from benchmarks.gpu_devices import finish_work
from benchmarks.harness import report
from headrace import vision
from headrace.core.host import default_workers

# More than any run gets through, so that no loader pays for starting an epoch.
_SAMPLES = 1_000_000


class Feeding:
    def __init__(self, loader: str, folder: str, on_gpu: bool) -> None:
        files = sorted(map(str, Path(folder).iterdir()))
        self._files, self._loader, self._on_gpu = files * (_SAMPLES // len(files)), loader, on_gpu
        self._device, self._size = ("cuda", 128) if on_gpu else ("cpu", 2)

    def training(self) -> float:
        model, loss_fn, _, optimizer = device_models.build("torch", "ResNet-50", 1)
        model.to(self._device, memory_format=torch.channels_last)
        labels, torch.backends.cudnn.benchmark = torch.arange(self._size, device=self._device), True

        def train(images: Any) -> None:
            with torch.autocast(self._device, torch.float16, enabled=self._on_gpu):
                loss = loss_fn(model, (images.contiguous(memory_format=torch.channels_last), labels))
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()

        return self._rate(default_workers(), train, 10 if self._on_gpu else 1)

    def by_workers(self) -> dict[int, float]:
        counts = sorted({min(2**power, default_workers()) for power in range(5)})
        return {count: self._rate(count, lambda _: None, 3 if self._on_gpu else 0.3) for count in counts}

    def _rate(self, workers: int, use: Callable[[Any], None], seconds: float) -> float:
        with closing(self._batches(workers)) as batches:
            use(next(batches))  # it takes long, and the loader gets ahead meanwhile
            for images in itertools.islice(batches, 2 * workers + 2):
                use(images)
            finish_work("torch", self._on_gpu)
            began, count = time.perf_counter(), 0
            while time.perf_counter() - began < seconds and (images := next(batches, None)) is not None:
                use(images)
                count += len(images)
            finish_work("torch", self._on_gpu)
            return count / (time.perf_counter() - began)

    def _batches(self, workers: int) -> Iterator[Any]:
        if self._loader == "none":
            side = user_code.SIDE
            yield from itertools.repeat(torch.randn(self._size, 3, side, side, device=self._device))
        elif self._loader == "torch":
            load = (
                user_code.torchvision_job(True) if importlib.util.find_spec("torchvision") else _with_pillow
            )
            dataset = user_code.dataset_of(torch.utils.data.Dataset, self._files, load)
            options = {"shuffle": True, "num_workers": workers, "pin_memory": self._on_gpu}
            for images in torch.utils.data.DataLoader(
                dataset, self._size, multiprocessing_context="fork", **options
            ):
                yield images.to(self._device, non_blocking=True)
        else:
            normalize = vision.Normalize(on_device=self._loader == "on_device")
            load = vision.Load(vision.RandomResizedCrop(user_code.SIDE), vision.Flip(), normalize)
            plan = hr.Pipeline(self._files).shuffle().map(load).batch(self._size)
            with hr.Loader(plan, workers=workers, to="torch", device=self._device) as loader:
                yield from (batch["image"] for batch in loader)


def _with_pillow(path: str) -> Any:
    """What torchvision's transforms do."""
    image, (gain, shift) = Image.open(path).convert("RGB"), user_code.levels()
    rows, columns = user_code.random_window(image.height, image.width)
    (top, bottom, _), (left, right, _) = rows.indices(image.height), columns.indices(image.width)
    image = image.crop((left, top, right, bottom)).resize((user_code.SIDE,) * 2, Image.Resampling.BILINEAR)
    pixels = np.asarray(image)[:, :: random.choice((1, -1))]
    return torch.from_numpy(np.multiply(pixels.transpose(2, 0, 1), gain, order="C") - shift)


if __name__ == "__main__":
    part, name, copies, device = sys.argv[1:]
    feeding = Feeding(name, copies, device == "gpu")
    report(rate=feeding.training() if part == "train" else feeding.by_workers())
