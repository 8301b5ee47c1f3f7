"""Fine-tune a pretrained timm model with DeiT's recipe: python examples/finetune_timm.py [LIST_OR_FOLDER]"""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path

import timm
import torch
from shapes import BATCH, draw_shapes
from torch import nn

import headrace as hr
from headrace.vision import (
    CenterCrop,
    Erase,
    Flip,
    Load,
    Mix,
    Normalize,
    RandAugment,
    RandomResizedCrop,
    Resize,
)


def accuracy(model: nn.Module, loader: hr.Loader) -> str:
    model.eval()
    with torch.no_grad():
        hits = [hit for b in loader for hit in (model(b["image"]).argmax(1) == b["label"]).tolist()]
    model.train()
    return f"{sum(hits) / len(hits):.1%} on {len(hits)} held-out images"


def main(scratch: Path) -> None:
    parser = argparse.ArgumentParser(description="Fine-tune a timm model.")
    parser.add_argument(
        "data", nargs="?", type=Path, help="a list file or a folder; by default, drawn shapes"
    )
    parser.add_argument("--model", default="resnet18.a1_in1k")
    parser.add_argument("--random-weights", action="store_true", help="download nothing")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--size", type=int, default=64, help="photos do better at the model's own, often 224")
    parser.add_argument("--memory", default="256MiB")
    options = parser.parse_args()
    data = options.data or draw_shapes(scratch, each=200)
    try:
        records = hr.sources.image_folder(data) if data.is_dir() else hr.sources.image_list(data)
    except (OSError, ValueError) as error:
        sys.exit(str(error))
    if "label" not in records[0]:
        sys.exit("These images have no classes, so there is nothing to learn.")
    classes = 1 + max(record["label"] for record in records)
    # Before the repeat, or copies of one image would land on both sides.
    train, test = records.split(0.85, 0.15)
    if not len(test):
        sys.exit(f"{len(records)} images are too few to hold some out")

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = timm.create_model(options.model, pretrained=not options.random_weights, num_classes=classes)
    model.to(device)
    size, normalize = options.size, Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    deit = Load(
        RandomResizedCrop(size, filter="bicubic"),
        Flip(),
        RandAugment("rand-m9-mstd0.5-inc1"),
        normalize,
        Erase(0.25),
    )
    mix = Mix(classes, mixup=0.8, cutmix=1.0, smoothing=0.1)
    train = train.shuffle().repeat(3).map(deit).batch(BATCH).map(mix)
    test = test.map(Load(Resize(round(size / 0.875), "bicubic"), CenterCrop(size), normalize)).batch(BATCH)

    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.epochs * len(train))
    with (
        hr.Loader(train, memory=options.memory, to="torch", device=device) as loader,
        hr.Loader(test, memory=options.memory, to="torch", device=device) as held_out,
    ):
        print(f"accuracy before: {accuracy(model, held_out)}")  # chance, as the last layer is new
        for epoch in range(options.epochs):
            for batch in loader:
                optimizer.zero_grad()
                # Mix made each label a row of shares, which cross_entropy takes as it is.
                loss = nn.functional.cross_entropy(model(batch["image"]), batch["label"])
                loss.backward()
                optimizer.step()
                schedule.step()
            print(f"epoch {epoch}: loss {loss.item():.3f}")
        print(f"accuracy after: {accuracy(model, held_out)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
