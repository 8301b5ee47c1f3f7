"""Train a small segmenter with PyTorch: python examples/segment_torch.py [MASK_LIST]"""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import nn

import headrace as hr
from headrace.vision import Flip, Load, Normalize, RandomCrop, Resize, ScaleJitter

BATCH = 16
# What `Load` gives a mask where no image shows, and what most sets give unlabelled pixels.
IGNORED = 255


def draw_masks(folder: Path, count: int = 400) -> Path:
    """Discs and triangles of any colour, so that only their shape tells them apart."""
    rng = np.random.default_rng(0)
    for number in range(count):
        image, mask = Image.fromarray(rng.integers(0, 90, (96, 96, 3), np.uint8)), Image.new("L", (96, 96))
        for quarter in rng.permutation(4)[:3].tolist():
            x, y = (24 + 48 * half + int(rng.integers(-5, 6)) for half in divmod(quarter, 2))
            label, radius, turn = rng.integers((1, 14, 0), (3, 22, 120)).tolist()
            colour = tuple(rng.integers(130, 256, 3).tolist())
            for canvas, fill in ((image, colour), (mask, label)):
                ImageDraw.Draw(canvas).regular_polygon((x, y, radius), 40 if label == 1 else 3, turn, fill)
        image.save(folder / f"{number}.jpg")
        mask.save(folder / f"{number}.png")
    (folder / "labels.txt").write_text("background\ndisc\ntriangle\n")
    (folder / "masks.txt").write_text("".join(f"{number}.jpg {number}.png\n" for number in range(count)))
    return folder / "masks.txt"


def block(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


def segmenter(classes: int) -> nn.Module:
    """Its dilated layers see a whole object at a quarter of the size."""
    layers = block(3, 16, 2), block(16, 32, 2), block(32, 32), block(32, 32, 1, 2), block(32, 32, 1, 2)
    return nn.Sequential(*layers, nn.Conv2d(32, classes, 1))


def scores_of(model: nn.Module, images: torch.Tensor) -> torch.Tensor:
    return nn.functional.interpolate(model(images), images.shape[2:], mode="bilinear")


def mean_iou(model: nn.Module, loader: hr.Loader, classes: int) -> float:
    """Over the classes that occur or are predicted."""
    model.eval()
    counts = torch.zeros(classes, classes, dtype=torch.int64)
    with torch.no_grad():
        for batch in loader:
            found, truth = scores_of(model, batch["image"]).argmax(1), batch["mask"].long()
            pairs = (truth * classes + found)[truth != IGNORED]
            counts += pairs.bincount(minlength=classes**2).view_as(counts).cpu()
    model.train()
    union = counts.sum(0) + counts.sum(1) - counts.diag()
    return float((counts.diag() / union)[union > 0].mean())


def main(scratch: Path) -> None:
    parser = argparse.ArgumentParser(description="Train a small segmenter.")
    parser.add_argument("data", nargs="?", type=Path, help="a mask list; by default, drawn shapes")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--size", type=int, default=64, help="the side of a training crop")
    parser.add_argument("--memory", default="256MiB")
    options = parser.parse_args()
    try:
        records = hr.sources.mask_list(options.data or draw_masks(scratch))
    except (OSError, ValueError) as error:
        sys.exit(str(error))
    train, test = records.split(0.85, 0.15)
    if not len(test):
        sys.exit(f"{len(records)} images are too few to hold some out")

    size = options.size
    crops = Load(ScaleJitter(size, (0.5, 2)), RandomCrop(size, pad=True), Flip(), Normalize())
    whole = Load(Resize(size, max_size=size), Normalize())
    # Without names, the masks tell how many classes there are.
    classes = len(records.classes) or 1 + max(
        int(mask.max(initial=0, where=mask != IGNORED)) for mask in (r["mask"] for r in records.map(Load()))
    )

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = segmenter(classes).to(device)
    # Whole images differ in shape, so each is a batch.
    train, test = train.shuffle().map(crops).batch(BATCH), test.map(whole).batch(1)
    optimizer = torch.optim.AdamW(model.parameters(), 5e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.epochs * len(train))
    with (
        hr.Loader(train, memory=options.memory, to="torch", device=device) as loader,
        hr.Loader(test, memory=options.memory, to="torch", device=device) as held_out,
    ):
        print(f"mean IoU before: {mean_iou(model, held_out, classes):.1%} on {len(test)} held-out images")
        for epoch in range(options.epochs):
            for batch in loader:
                optimizer.zero_grad()
                scores = scores_of(model, batch["image"])
                loss = nn.functional.cross_entropy(scores, batch["mask"].long(), ignore_index=IGNORED)
                loss.backward()
                optimizer.step()
                schedule.step()
            print(f"epoch {epoch}: loss {loss.item():.3f}")
        print(f"mean IoU after: {mean_iou(model, held_out, classes):.1%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
