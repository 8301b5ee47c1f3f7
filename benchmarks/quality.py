"""How far resized photos are from Pillow's, in levels of 255."""

from __future__ import annotations

import io

import numpy as np
from PIL import Image, ImageOps

from benchmarks.harness import print_table
from headrace.vision import Load, Resize


def measure(photos: list[bytes]) -> None:
    rows = []
    for label, shrink, full_decode in (
        ("full-scale decode, to 1/2", 2, True),
        ("full-scale decode, to 1/6", 6, True),
        ("1/2-scale decode, to 1/3", 3, False),
        ("1/4-scale decode, to 1/6", 6, False),
        ("1/8-scale decode, to 1/12", 12, False),
    ):
        counts = np.zeros(256, np.int64)
        for photo in photos:
            image = ImageOps.exif_transpose(Image.open(io.BytesIO(photo))).convert("RGB")
            width, height = max(image.width // shrink, 1), max(image.height // shrink, 1)
            expected = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR), int)
            found = Load(Resize((height, width)), full_decode=full_decode)({"bytes": photo})["image"]
            counts += np.bincount(np.abs(found - expected).ravel(), minlength=256)
        shares, levels = counts / counts.sum(), np.arange(256)
        psnr = 10 * np.log10(255**2 / max(shares @ levels**2, 1e-12))
        tail = np.searchsorted(shares.cumsum(), 0.999)
        rows.append([label, f"{shares @ levels:.2f}", tail, levels[counts > 0].max(), f"{psnr:.0f}"])
    header = ["Resize", "mean", "99.9th percentile", "largest", "PSNR, dB"]
    print_table(f"Difference from Pillow's bilinear resize, over {len(photos)} photos", header, rows)
