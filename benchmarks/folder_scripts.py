"""Ordinary loading scripts. They know nothing of headrace, and run with and without `--fuse`."""

from __future__ import annotations

import json
import sys
import time
from pathlib import Path
from typing import Any

from PIL import Image

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def standard(t: Any) -> Any:
    return t.Compose(
        [t.RandomResizedCrop(224), t.RandomHorizontalFlip(), t.ToTensor(), t.Normalize(MEAN, STD)]
    )


def image_folder(root: str) -> Any:
    import torchvision

    return torchvision.datasets.ImageFolder(root, standard(torchvision.transforms))


def hand_written(root: str) -> Any:
    from torchvision import transforms

    paths, transform = sorted(Path(root).glob("*/*.jpg")), standard(transforms)

    class Photos:
        def __len__(self) -> int:
            return len(paths)

        def __getitem__(self, index: int) -> Any:
            return transform(Image.open(paths[index]).convert("RGB")), index % 10

    return Photos()


def timms(root: str) -> Any:
    from timm.data import ImageDataset, create_transform

    recipe = {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.25, "re_mode": "pixel"}
    return ImageDataset(root, transform=create_transform(224, True, interpolation="bicubic", **recipe))


def paddles(root: str) -> Any:
    from paddle import vision

    return vision.datasets.DatasetFolder(root, transform=standard(vision.transforms))


SCRIPTS = {
    "ImageFolder": image_folder,
    "A hand-written dataset": hand_written,
    "timm's RandAugment recipe": timms,
    "Paddle's DatasetFolder": paddles,
}


def main(name: str, root: str, workers: str) -> None:
    if SCRIPTS[name] is paddles:
        from paddle.io import DataLoader
    else:
        from torch.utils.data import DataLoader
    loader = DataLoader(SCRIPTS[name](root), batch_size=64, shuffle=True, num_workers=int(workers))
    rates = {}
    for epoch in ("first", "second"):
        began = time.perf_counter()
        for images, _ in loader:
            images[..., ::8, 0].sum()  # a step reads its batch, and until then PSS does not see it
        rates[epoch] = len(loader.dataset) / (time.perf_counter() - began)
    print("\nRESULT", json.dumps(rates))


if __name__ == "__main__":
    main(*sys.argv[1:])
