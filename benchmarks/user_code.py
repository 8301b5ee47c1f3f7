"""The standard job as users write it for the peers."""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import Any

import numpy as np

SIDE, BATCH = 224, 64
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def levels() -> tuple[Any, Any]:
    """What normalises CHW pixels: a factor, and then what to subtract."""
    mean, std = np.reshape(MEAN, (3, 1, 1)), np.reshape(STD, (3, 1, 1))
    return (1 / (255 * std)).astype(np.float32), (mean / std).astype(np.float32)


def opencv_job(read: Callable[[Any], Any] | None = None) -> Callable[[Any], Any]:
    """About as fast as OpenCV and NumPy allow. Its resize does not antialias, which is cheaper."""
    import cv2

    cv2.setNumThreads(0)
    gain, shift = levels()

    def load(path: Any) -> Any:
        pixels = read(path) if read else cv2.imread(path, cv2.IMREAD_COLOR_RGB)
        pixels = cv2.resize(pixels[random_window(*pixels.shape[:2])], (SIDE, SIDE))
        if random.getrandbits(1):
            pixels = cv2.flip(pixels, 1)
        planes = np.multiply(pixels.transpose(2, 0, 1), gain, order="C")
        return np.subtract(planes, shift, out=planes)

    return load


def torchvision_job(pillow: bool) -> Callable[[str], Any]:
    import torch
    from PIL import Image
    from torchvision.io import decode_image
    from torchvision.transforms import v2

    geometry = [v2.RandomResizedCrop(SIDE), v2.RandomHorizontalFlip()]
    transform = v2.Compose(
        [*geometry, v2.ToImage(), v2.ToDtype(torch.float32, True), v2.Normalize(MEAN, STD)]
    )
    if pillow:
        return lambda path: transform(Image.open(path).convert("RGB"))
    return lambda path: transform(decode_image(path, mode="RGB"))


def dataset_of(base: type, items: Any, load: Callable[[Any], Any]) -> Any:
    methods = {"__len__": lambda _: len(items), "__getitem__": lambda _, index: load(items[index])}
    return type("Dataset", (base,), methods)()


def random_window(height: int, width: int) -> tuple[slice, slice]:
    for _ in range(10):
        side = (height * width * random.uniform(0.08, 1)) ** 0.5
        stretch = (4 / 3) ** random.uniform(-0.5, 0.5)
        rows, columns = round(side / stretch), round(side * stretch)
        if 0 < rows <= height and 0 < columns <= width:
            top, left = random.randrange(height - rows + 1), random.randrange(width - columns + 1)
            return slice(top, top + rows), slice(left, left + columns)
    return slice(None), slice(None)
