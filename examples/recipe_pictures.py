"""Make the pictures of docs/recipes.md from drawn scenes: python examples/recipe_pictures.py [FOLDER]"""

from __future__ import annotations

import argparse
import colorsys
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

import headrace as hr
from headrace import vision as v

Points = NDArray[np.float64]

NAMES = ("fish", "flower", "kite", "star")
# Each object's key points are the ends of its outline's two axes.
ENDS = ("top", "left_tip", "bottom", "right_tip")
TURN = np.linspace(0, 2 * np.pi, 120, endpoint=False)


def outline_of(name: str) -> Points:
    """120 points within the unit square, anticlockwise from the top."""
    x, y = -np.sin(TURN), -np.cos(TURN)
    if name == "fish":
        return np.stack([(x - y**2 / 2**0.5) * 0.95, x * y * 1.1], 1)
    radius = {
        "flower": 0.6 + 0.4 * np.abs(np.cos(4 * TURN)),
        "kite": 1 / (np.abs(x) / 0.6 + np.abs(y) / np.where(y < 0, 0.6, 1)),
        "star": 0.4 / (1 - 0.6 * np.abs(TURN * 5 / np.pi % 2 - 1)),
    }[name]
    return np.stack([x * radius, y * radius], 1)


def colour_of(hue: float, saturation: float, value: float) -> Points:
    return np.array(colorsys.hsv_to_rgb(hue % 1, saturation, 255 * value))


def landscape(rng: np.random.Generator, width: int, height: int) -> Image.Image:
    """A clouded sky above three ranges of hills."""
    y, x = np.mgrid[:height, :width] / height
    clouds = Image.fromarray(rng.random((9, 7), np.float32)).resize((width, height), Image.Resampling.BICUBIC)
    haze = np.clip(0.7 * y + np.asarray(clouds) - 0.5, 0, 1)[..., None]
    pixels = colour_of(rng.uniform(0.5, 0.75), 0.6, rng.uniform(0.6, 1)) * (1 - haze) + 245 * haze
    hue = rng.uniform(0.05, 0.45)
    for number in range(3):
        ridge = 0.45 + 0.17 * number + 0.07 * np.sin(x * rng.uniform(3, 8) + rng.uniform(0, 6))
        shade = 1 - (y - ridge) + 0.06 * np.sin((y - ridge) * 110)
        hill = colour_of(hue + 0.04 * number, 0.4 + 0.1 * number, 0.75 - 0.1 * number)
        pixels[y > ridge] = hill * shade[y > ridge, None]
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def paint(image: Image.Image, rng: np.random.Generator, name: str, centre: Points, radius: float) -> Points:
    """Adds an object with stripes, rings or dots, and returns its outline."""
    turn = rng.uniform(-0.5, 0.5)
    outline = centre + radius * outline_of(name) @ [
        [np.cos(turn), np.sin(turn)],
        [-np.sin(turn), np.cos(turn)],
    ]
    y, x = (np.mgrid[: image.height, : image.width] - centre[::-1, None, None]) / radius
    waves = np.sin(14 * x + 5 * y), np.cos(16 * np.hypot(x, y)), np.sin(11 * x) * np.sin(11 * y) - 0.4
    share, hue = np.clip(6 * waves[rng.integers(3)], 0, 1)[..., None], rng.random()
    skin = colour_of(hue, 0.9, 0.95) * (1 - share) + colour_of(hue + 0.15, 0.45, 1) * share
    skin *= np.clip(0.9 - 0.2 * (x + y), 0, 1)[..., None]
    stencil = Image.new("L", image.size)
    ImageDraw.Draw(stencil).polygon(outline.ravel().tolist(), 255)
    image.paste(Image.fromarray(skin.astype(np.uint8)), mask=stencil)
    ImageDraw.Draw(image).polygon(outline.ravel().tolist(), outline=(40, 30, 50), width=3)
    return outline


def draw_portraits(folder: Path, each: int = 4) -> Path:
    """One large object in each image, in a folder for each class."""
    rng = np.random.default_rng(0)
    for name in NAMES:
        (folder / name).mkdir(parents=True)
        for number in range(each):
            image = landscape(rng, 400, 320)
            paint(image, rng, name, rng.normal((200, 160), 10), rng.uniform(105, 135))
            image.save(folder / name / f"{number}.jpg", quality=95)
    return folder


def draw_scenes(folder: Path, count: int = 16) -> Path:
    """A COCO file with boxes, polygons and key points."""
    rng = np.random.default_rng(1)
    images: list[dict[str, Any]] = []
    objects: list[dict[str, Any]] = []
    for number in range(count):
        width, height = (480, 640) if number % 4 == 3 else (640, 480)
        image = landscape(rng, width, height)
        # A quarter for each keeps them from hiding one another.
        for quarter in range(4):
            centre = (np.array(divmod(quarter, 2)) + rng.uniform(0.46, 0.54, 2)) * image.size / 2
            label = int(rng.integers(len(NAMES)))
            outline = paint(image, rng, NAMES[label], centre, rng.uniform(85, 108))
            ends = outline[[105, 30, 75, 90] if NAMES[label] == "fish" else [0, 30, 60, 90]]
            objects.append(
                {
                    "id": len(objects),
                    "image_id": number,
                    "category_id": label,
                    "bbox": [*outline.min(0), *np.ptp(outline, axis=0)],
                    "segmentation": [outline.ravel().tolist()],
                    "keypoints": [value for x, y in ends for value in (x, y, 2)],
                }
            )
        image.save(folder / f"{number}.jpg", quality=95)
        images.append({"id": number, "file_name": f"{number}.jpg", "width": width, "height": height})
    points = {"keypoints": ENDS, "skeleton": [[1, 3], [2, 4]]}
    categories = [{"id": number, "name": name, **points} for number, name in enumerate(NAMES)]
    file = folder / "scenes.json"
    file.write_text(json.dumps({"images": images, "annotations": objects, "categories": categories}))
    return file


def view(size: int, scale: tuple[float, float]) -> list[Any]:
    return [
        v.RandomResizedCrop(size, scale, filter="bicubic"),
        v.Flip(),
        v.Maybe(0.8, v.ColorJitter(0.4, 0.4, 0.2, 0.1)),
        v.Maybe(0.2, v.Grey()),
        v.Maybe(0.5, v.Blur(sigma=(0.1, 2))),
        v.Normalize(),
    ]


def sheets(scratch: Path) -> dict[str, Image.Image]:
    images, scenes = hr.sources.image_folder(draw_portraits(scratch / "portraits")), draw_scenes(scratch)
    deit = v.Load(
        v.RandomResizedCrop(224, filter="bicubic"),
        v.Flip(),
        v.RandAugment("rand-m9-mstd0.5-inc1"),
        v.Normalize(),
        v.Erase(0.25),
    )
    large, small = view(224, (0.32, 1)), view(96, (0.05, 0.32))
    mosaic = v.Load(
        v.Resize(640, max_size=640),
        v.During(range(290), v.Mosaic(640)),
        v.Affine(640, translate=0.1, scale=(0.5, 1.5)),
        v.Hsv(0.015, 0.7, 0.4),
        v.Flip(),
    )
    jitter = v.Load(v.ScaleJitter(1024, (0.1, 2)), v.RandomCrop(1024, pad=True), v.Flip())
    # Small batches, so that one sheet has both mixup and CutMix.
    mixed = images.shuffle().repeat(3).map(deit).batch(8).map(v.Mix(len(NAMES)))
    views = images.shuffle().map(v.Load(v.Views(large, large, *8 * [small])))
    outlined = hr.sources.coco(scenes, masks=True, keypoints=True)
    return {
        "classification": v.show(mixed, count=16, size=150),
        "views": v.show(views, count=2, size=124),
        "mosaic": v.show(hr.sources.coco(scenes).shuffle().map(mosaic), count=6, size=256),
        "masks": v.show(outlined.shuffle().map(jitter), count=6, size=256),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Make the pictures of docs/recipes.md.")
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parents[1] / "docs/pictures")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        for name, sheet in sheets(Path(scratch)).items():
            sheet.save(folder / f"{name}.jpg", quality=75, optimize=True)
