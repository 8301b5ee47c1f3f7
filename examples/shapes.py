"""Drawn data for the examples, and the pipelines and closing report that the classifiers share."""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import headrace as hr
from headrace.cli.report import peak_resident_bytes
from headrace.vision import CenterCrop, Flip, Load, Normalize, RandomResizedCrop, Resize

SIDE, BATCH = 48, 32


@dataclass
class Task:
    train: hr.Pipeline
    test: hr.Pipeline
    classes: int  # 0 if the images have no labels
    epochs: int
    memory: str


@contextmanager
def task_from_arguments() -> Iterator[Task]:
    parser = argparse.ArgumentParser(description="Train a small classifier.")
    parser.add_argument(
        "data", nargs="?", type=Path, help="a list file or a folder; by default, drawn shapes"
    )
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--memory", default="256MiB")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        data = options.data or draw_shapes(Path(scratch))
        try:
            records = hr.sources.image_folder(data) if data.is_dir() else hr.sources.image_list(data)
        except (OSError, ValueError) as error:
            sys.exit(str(error))
        if "label" in records[0]:
            classes = 1 + max(record["label"] for record in records)
        else:
            print("These images have no classes, so there is nothing to learn: timing the loop on one label.")
            records, classes = records.map(lambda record: {**record, "label": 0}), 0
        train, test = records.split(0.85, 0.15)
        augment = Load(RandomResizedCrop(SIDE, scale=(0.6, 1)), Flip(), Normalize())
        centre = Load(Resize(SIDE), CenterCrop(SIDE), Normalize())
        batches = train.shuffle().map(augment).batch(BATCH), test.map(centre).batch(BATCH)
        yield Task(*batches, classes, options.epochs, options.memory)


def draw_shapes(folder: Path, each: int = 400) -> Path:
    """JPEGs of circles, squares and triangles, in a folder for each."""
    rng = np.random.default_rng(0)
    for name, corners in (("circle", 40), ("square", 4), ("triangle", 3)):
        (folder / name).mkdir()
        for number in range(each):
            image = Image.fromarray(rng.integers(0, 90, (96, 96, 3), np.uint8))
            circle = *rng.integers(40, 56, 2).tolist(), int(rng.integers(22, 34))
            colour = tuple(rng.integers(130, 256, 3).tolist())
            ImageDraw.Draw(image).regular_polygon(circle, corners, int(rng.integers(-15, 15)), fill=colour)
            image.save(folder / name / f"{number}.jpg")
    return folder


def draw_voc(folder: Path, count: int = 120) -> Path:
    """Discs and squares, annotated as a VOC folder with image sets trainval and test."""
    rng = np.random.default_rng(0)
    for name in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (folder / name).mkdir(parents=True)
    for number in range(count):
        image, things = Image.fromarray(rng.integers(0, 90, (240, 320, 3), np.uint8)), ""
        for left in (10, 170):
            x, y, side = left + rng.integers(50), rng.integers(140), rng.integers(40, 90)
            name, colour = rng.choice(["disc", "square"]), tuple(rng.integers(130, 256, 3).tolist())
            pen = ImageDraw.Draw(image)
            (pen.ellipse if name == "disc" else pen.rectangle)((x, y, x + side, y + side), colour)
            box = f"<xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x + side}</xmax><ymax>{y + side}</ymax>"
            things += f"<object><name>{name}</name><bndbox>{box}</bndbox></object>"
        image.save(folder / f"JPEGImages/{number}.jpg")
        (folder / f"Annotations/{number}.xml").write_text(f"<annotation>{things}</annotation>")
    for name, numbers in (("trainval", range(count // 5, count)), ("test", range(count // 5))):
        (folder / f"ImageSets/Main/{name}.txt").write_text("".join(f"{number}\n" for number in numbers))
    return folder


def report(task: Task, loader: hr.Loader, hits: list[bool]) -> None:
    stats = loader.stats()
    print(f"\n{stats}\n")
    if task.classes and hits:
        print(f"accuracy:    {np.mean(hits):.1%} on {len(hits)} held-out images")
    else:
        print(f"accuracy:    none, as there are {'too few images' if task.classes else 'no classes'}")
    print(f"speed:       {stats.samples_per_second:,.0f} images/s, training included")
    print(
        f"peak memory: {stats.peak_bytes / 2**20:.0f} MiB in headrace, "
        f"{peak_resident_bytes() / 2**20:.0f} MiB in the whole process"
    )
