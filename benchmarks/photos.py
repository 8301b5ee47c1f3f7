"""Many distinct files from a few photos."""

from __future__ import annotations

import io
from pathlib import Path

import numpy as np
from PIL import Image


def originals(folder: Path | None) -> list[bytes]:
    """The JPEGs in a folder or, without one, noise of a photo's size and weight."""
    if folder is None:
        print("No photos were given, so these figures are for synthetic images.")
        return [_synthetic(seed) for seed in range(50)]
    files = sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    if not files:
        raise SystemExit(f"{folder} holds no JPEG files")
    return [path.read_bytes() for path in files[:: max(1, len(files) // 1000)]]


def write_copies(photos: list[bytes], count: int, folder: Path) -> Path:
    """Each copy has its own comment, so that no cache can take two for the same file."""
    folder.mkdir()
    for number in range(count):
        photo = photos[number % len(photos)]
        after_app0 = 4 + int.from_bytes(photo[4:6], "big") if photo[3] == 0xE0 else 2
        comment = b"\xff\xfe\x00\x0a" + b"%08d" % number
        (folder / f"{number:06d}.jpg").write_bytes(photo[:after_app0] + comment + photo[after_app0:])
    return folder


def _synthetic(seed: int) -> bytes:
    rng = np.random.default_rng(seed)
    pixels = np.full((375, 500, 3), 128.0)
    for cells, strength in ((4, 0.5), (30, 0.25), (250, 0.15)):
        noise = Image.fromarray(rng.integers(0, 256, (cells, cells, 3), np.uint8))
        pixels += strength * (np.asarray(noise.resize((500, 375), Image.Resampling.BICUBIC)) - 128.0)
    file = io.BytesIO()
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=95, subsampling=0)
    return file.getvalue()
