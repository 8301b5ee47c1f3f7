"""SSD's preprocessing of a list of boxes: headrace, or a library under torch's DataLoader."""

from __future__ import annotations

import io
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.harness import report
from benchmarks.standard_job import WORKERS, time_epoch
from benchmarks.user_code import dataset_of

SIDE, BATCH = 300, 32
Sample = Callable[[str, Any], Any]


def write_list(photos: list[bytes], count: int, folder: Path, size: tuple[int, int] | None) -> Path:
    """`count` files with three boxes each, enlarged to `size` if one is given."""
    folder.mkdir()
    rng, lines = np.random.default_rng(0), []
    if size:
        photos = [_enlarged(photo, size, rng) for photo in photos[:8]]
    for number in range(count):
        (folder / f"{number}.jpg").write_bytes(photo := photos[number % len(photos)])
        sides = np.array(Image.open(io.BytesIO(photo)).size)
        for label in range(3):
            corner, extent = rng.uniform(0, 0.5, 2) * sides, rng.uniform(0.1, 0.5, 2) * sides
            lines.append(
                "{}.jpg\t{}\t{:.0f},{:.0f},{:.0f},{:.0f}\n".format(number, label, *corner, *corner + extent)
            )
    (folder / "boxes.list").write_text("".join(lines))
    return folder / "boxes.list"


def _enlarged(photo: bytes, size: tuple[int, int], rng: np.random.Generator) -> bytes:
    """With grain, so that the file weighs what a camera's does."""
    pixels = np.asarray(Image.open(io.BytesIO(photo)).convert("RGB").resize(size), np.int16)
    grainy = (pixels + rng.integers(-6, 7, (*pixels.shape[:2], 1), np.int16)).clip(0, 255)
    file = io.BytesIO()
    Image.fromarray(grainy.astype(np.uint8)).save(file, "JPEG", quality=90)
    return file.getvalue()


def headrace(list_file: str) -> Iterable[Any]:
    import headrace as hr
    from headrace.vision import ColorJitter, Expand, Flip, IoUCrop, Load, Normalize, Resize

    ops = ColorJitter.ssd(), Expand(), IoUCrop(), Resize((SIDE, SIDE)), Flip(), Normalize(0.5, 0.5, bgr=True)
    pipeline = hr.sources.box_list(list_file).shuffle().map(Load(*ops)).batch(BATCH)
    return hr.Loader(pipeline, memory="256MiB", workers=WORKERS)


def torchvision() -> Sample:
    import torch
    from torchvision import tv_tensors
    from torchvision.io import decode_image
    from torchvision.transforms import v2

    transform = v2.Compose(
        [
            v2.RandomPhotometricDistort(hue=(-18 / 255, 18 / 255)),
            v2.RandomZoomOut(fill=128),
            v2.RandomIoUCrop(),
            v2.Resize((SIDE, SIDE)),
            v2.RandomHorizontalFlip(),
            v2.SanitizeBoundingBoxes(),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize([0.5] * 3, [0.5] * 3),
        ]
    )

    def load(path: str, boxes: Any) -> Any:
        image = tv_tensors.Image(decode_image(path, mode="RGB"))
        boxes = tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=image.shape[1:])
        return transform(image, {"boxes": boxes, "labels": torch.arange(len(boxes))})

    return load


def albumentations() -> Sample:
    """It has no IoU crop, so it takes the nearest: a crop that keeps a box."""
    import os

    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it asks the network for its latest version
    import albumentations as a
    import cv2
    import torch

    cv2.setNumThreads(0)
    rng = np.random.default_rng(0)
    boxes_are = a.BboxParams("pascal_voc", ["labels"], clip=True)
    changes = [{"brightness": 0.125}, {"contrast": 0.5}, {"saturation": 0.5}, {"hue": 18 / 255}]
    none = {"brightness": 0, "contrast": 0, "saturation": 0, "hue": 0}
    jitter = [a.ColorJitter(**none | change) for change in changes]
    expand = a.CropAndPad(percent=(0, 1.5), keep_size=False, fill=128, p=0.5)
    crop = a.OneOf([a.BBoxSafeRandomCrop(erosion_rate=rate) for rate in rng.uniform(0, 0.7, 6)], p=6 / 7)
    finish = [a.Resize(SIDE, SIDE), a.HorizontalFlip(), a.Normalize(0.5, 0.5)]
    transform = a.Compose([*jitter, expand, crop, *finish], boxes_are)

    def load(path: str, boxes: Any) -> Any:
        result = transform(image=cv2.imread(path), bboxes=boxes, labels=range(len(boxes)))
        return torch.from_numpy(result["image"]).permute(2, 0, 1), result["bboxes"]

    return load


def under_data_loader(list_file: str, load: Sample) -> Iterable[Any]:
    import torch

    boxes: dict[str, list[list[float]]] = {}
    for line in Path(list_file).read_text().splitlines():
        name, _, box = line.split("\t")
        boxes.setdefault(str(Path(list_file).with_name(name)), []).append(list(map(float, box.split(","))))

    def collate(samples: list[Any]) -> Any:
        images, targets = zip(*samples, strict=True)
        return {"image": torch.stack(images), "targets": targets}

    dataset = dataset_of(torch.utils.data.Dataset, list(boxes.items()), lambda item: load(*item))
    return torch.utils.data.DataLoader(dataset, BATCH, True, num_workers=WORKERS, collate_fn=collate)


def main(name: str, list_file: str) -> None:
    peers = {"torchvision": torchvision, "albumentations": albumentations}
    loader = under_data_loader(list_file, peers[name]()) if name in peers else headrace(list_file)
    report(rate=time_epoch(lambda: (batch["image"] for batch in loader)))


if __name__ == "__main__":
    main(*sys.argv[1:])
