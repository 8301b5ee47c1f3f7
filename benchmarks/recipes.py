"""Today's recipes: headrace within 512 MiB, or the recipe's own library under torch's loader."""

from __future__ import annotations

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import headrace as hr
from benchmarks.harness import report
from benchmarks.standard_job import WORKERS
from benchmarks.user_code import dataset_of
from headrace import vision as v

# Each recipe's peer, and its batch size.
RECIPES = {
    "deit": ("timm", 64),
    "views": ("torchvision", 16),
    "mosaic": ("Ultralytics", 16),
    "cached mosaic": ("Ultralytics, on the files", 16),
    "jitter": ("torchvision v2", 2),
}
_VIEWS = 2 * [(224, (0.32, 1))] + 8 * [(96, (0.05, 0.32))]
# Those peers are too slow for more.
_MOST_VIEWED, _MOST_JITTERED = 640, 256
# A data set, its collation, and what the training loop does to each batch.
Peer = tuple[Any, Any, Callable[[Any], Any]]


def write_sets(coco: Path, count: int, folder: Path) -> Path:
    """Distinct copies of a COCO set's images, with their annotations in COCO's form and in YOLO's."""
    images, objects = folder / "images", dict[int, list[Any]]()
    for part in (images, folder / "labels"):
        part.mkdir(parents=True)
    given = json.loads((coco / "annotations/instances_train2017.json").read_text())
    for entry in given["annotations"]:
        objects.setdefault(entry["image_id"], []).append(entry)
    originals = [
        one
        for one in given["images"]
        if one["id"] in objects and (coco / "train2017" / one["file_name"]).exists()
    ]
    labels = {category["id"]: label for label, category in enumerate(given["categories"])}
    made = given | {"images": [], "annotations": []}
    for number in range(count):
        image, name = originals[number % len(originals)], f"{number:06d}"
        data = (coco / "train2017" / image["file_name"]).read_bytes()
        (images / f"{name}.jpg").write_bytes(data[:2] + b"\xff\xfe\x00\x08" + name.encode() + data[2:])
        made["images"].append(image | {"id": number, "file_name": f"{name}.jpg"})
        rows, sides = [], np.array(2 * [image["width"], image["height"]])
        for entry in objects[image["id"]]:
            made["annotations"].append(entry | {"id": len(made["annotations"]), "image_id": number})
            x, y, width, height = entry["bbox"] / sides
            rows.append(f"{labels[entry['category_id']]} {x + width / 2} {y + height / 2} {width} {height}\n")
        (folder / "labels" / f"{name}.txt").write_text("".join(rows))
    (folder / "instances.json").write_text(json.dumps(made))
    return folder


def with_headrace(recipe: str, data: Path, scratch: str) -> hr.Pipeline:
    size = RECIPES[recipe][1]
    if recipe in ("deit", "views"):
        photos = hr.Pipeline(
            [{"path": str(path), "label": n % 10} for n, path in enumerate(sorted(data.iterdir()))]
        )
        if recipe == "views":
            jitter = v.Maybe(0.8, v.ColorJitter(0.4, 0.4, 0.2, 0.1)), v.Maybe(0.2, v.Grey())
            rest = v.Flip(), *jitter, v.Maybe(0.5, v.Blur((0.1, 2), size=9)), v.Normalize(0.5, 0.2)
            views = v.Views(*([v.RandomResizedCrop(*view, filter="bicubic"), *rest] for view in _VIEWS))
            return photos[:_MOST_VIEWED].shuffle().map(v.Load(views)).batch(size, drop_last=True)
        augment = v.RandomResizedCrop(224, filter="bicubic"), v.Flip(), v.RandAugment("rand-m9-mstd0.5-inc1")
        load = v.Load(*augment, v.Normalize(), v.Erase(0.25))
        return photos.shuffle().map(load).batch(size, drop_last=True).map(v.Mix(1000))
    objects = hr.sources.coco(data / "instances.json", root=data / "images", masks=recipe == "jitter")
    if recipe == "jitter":
        load = v.Load(v.ScaleJitter(1024, (0.1, 2)), v.RandomCrop(1024, pad=True), v.Flip())
        return objects[:_MOST_JITTERED].shuffle().map(load).batch(size, drop_last=True, collate=v.Targets())
    if recipe == "cached mosaic":
        objects = objects.map(v.Load(v.Resize(640, max_size=640))).cache(scratch)
    return (
        objects.shuffle()
        .map(v.Load(v.Mosaic(640), v.Affine(640), v.Hsv(), v.Flip()))
        .batch(size, drop_last=True)
    )


def _photos(data: Path, transform: Callable[[Any], Any], most: int | None = None) -> Any:
    from torch.utils.data import Dataset

    return dataset_of(
        Dataset, sorted(data.iterdir())[:most], lambda path: (transform(Image.open(path).convert("RGB")), 1)
    )


def deit(data: Path) -> Peer:
    from timm.data import Mixup, create_transform

    settings = {
        "auto_augment": "rand-m9-mstd0.5-inc1",
        "interpolation": "bicubic",
        "re_prob": 0.25,
        "re_mode": "pixel",
    }
    mix = Mixup(0.8, 1.0, num_classes=1000)
    return _photos(data, create_transform(224, is_training=True, **settings)), None, lambda batch: mix(*batch)


def views(data: Path) -> Peer:
    from torchvision import transforms as t

    rest = (
        *(
            t.RandomHorizontalFlip(),
            t.RandomApply([t.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
            t.RandomGrayscale(0.2),
        ),
        *(t.RandomApply([t.GaussianBlur(9, (0.1, 2))], 0.5), t.ToTensor(), t.Normalize([0.5] * 3, [0.2] * 3)),
    )
    each = [
        t.Compose([t.RandomResizedCrop(*view, interpolation=t.InterpolationMode.BICUBIC), *rest])
        for view in _VIEWS
    ]
    return _photos(data, lambda image: [view(image) for view in each], _MOST_VIEWED), None, len


def mosaic(data: Path) -> Peer:
    from ultralytics.cfg import get_cfg
    from ultralytics.data import build_yolo_dataset

    names = {"names": dict(enumerate(map(str, range(80)))), "nc": 80, "channels": 3}
    dataset = build_yolo_dataset(get_cfg(), str(data / "images"), 16, names)
    return dataset, dataset.collate_fn, len


def jitter(data: Path) -> Peer:
    import torch
    from torchvision import datasets
    from torchvision.transforms import v2

    geometry = (
        v2.ScaleJitter((1024, 1024), (0.1, 2)),
        v2.RandomCrop(1024, pad_if_needed=True),
        v2.RandomHorizontalFlip(),
    )
    transform = v2.Compose(
        [v2.ToImage(), *geometry, v2.SanitizeBoundingBoxes(), v2.ToDtype(torch.float32, scale=True)]
    )
    coco = datasets.CocoDetection(data / "images", str(data / "instances.json"), transforms=transform)
    coco = datasets.wrap_dataset_for_transforms_v2(coco, target_keys=("boxes", "labels", "masks"))
    return (
        torch.utils.data.Subset(coco, range(min(len(coco), _MOST_JITTERED))),
        lambda batch: tuple(zip(*batch, strict=True)),
        len,
    )


def second_epochs_rate(loader: Any, finish: Callable[[Any], Any], size: int) -> float:
    for _ in range(2):
        began, batches = time.perf_counter(), 0
        for batch in loader:
            finish(batch)
            batches += 1
    return batches * size / (time.perf_counter() - began)


def main(recipe: str, whose: str, data: Path) -> None:
    size, finish = RECIPES[recipe][1], len
    with tempfile.TemporaryDirectory(dir=data.parent) as scratch:
        os.environ.update(YOLO_OFFLINE="true", YOLO_CONFIG_DIR=scratch, HF_HUB_OFFLINE="1")
        loader: Iterable[Any]
        if whose == "headrace":
            loader = hr.Loader(with_headrace(recipe, data, scratch), memory="512MiB")
        else:
            from torch.utils.data import DataLoader

            dataset, collate, finish = {"deit": deit, "views": views, "jitter": jitter}.get(recipe, mosaic)(
                data
            )
            options = {"num_workers": WORKERS, "persistent_workers": True, "drop_last": True}
            loader = DataLoader(dataset, size, shuffle=True, collate_fn=collate, **options)
        report(rate=second_epochs_rate(loader, finish, size))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
