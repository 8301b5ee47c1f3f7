"""The time and memory that it takes to open long lists and a large COCO file."""

from __future__ import annotations

import json
import sys
import time
from pathlib import Path

import numpy as np

import headrace as hr
from benchmarks import harness
from headrace.cli.report import peak_resident_bytes

COCO_BYTES = 400_000_000


def measure(scratch: Path, rounds: int) -> None:
    rows = []
    for lines in (1_000_000, 10_000_000):
        with open(file := scratch / "long.list", "w") as text:
            text.writelines(
                f"train/n{i % 1000:08d}/n{i % 1000:08d}_{i}.JPEG\t{i % 1000}\n" for i in range(lines)
            )
        ours, plain = harness.race({n: [__name__, n, file] for n in ("image_list", "split")}, rounds).values()
        rows.append([f"{lines:,} lines", *_figures(ours), harness.ratio(plain, ours)])
    _write_coco(file)
    rows.append(["COCO, 400 MB", *_figures(harness.run([__name__, "coco", file])), ""])
    file.unlink()
    header = ["File", "seconds", "peak RSS, MiB", "times as long as reading and splitting"]
    harness.print_table("Opening a source", header, rows)


def _figures(outcome: harness.Outcome) -> list[str]:
    return [f"{1 / outcome.median('rate'):.2f}", f"{outcome.median('peak') / harness.MiB:.0f}"]


def _write_coco(file: Path) -> None:
    """Mostly polygons, as the real ones are."""
    polygon = json.dumps([np.random.default_rng(0).uniform(0, 480, 50).round(2).tolist()])
    entry = '{{"segmentation": {}, "iscrowd": 0, "image_id": {}, "bbox": [1.5, 2, 9, 8], "category_id": 1}}'
    count = COCO_BYTES // len(entry.format(polygon, 10_000))
    images = [
        {"id": i, "file_name": f"{i:012d}.jpg", "height": 480, "width": 640} for i in range(count // 7 + 1)
    ]
    with open(file, "w") as text:
        text.write(
            f'{{"images": {json.dumps(images)}, "categories": [{{"id": 1, "name": "a"}}], "annotations": ['
        )
        text.writelines("," * bool(i) + entry.format(polygon, i // 7) for i in range(count))
        text.write("]}")


def _split(file: str) -> None:
    """It keeps nothing and converts nothing, so no reader could do less."""
    with open(file) as lines:
        for line in lines:
            line.split()


if __name__ == "__main__":
    began = time.perf_counter()
    (_split if sys.argv[1] == "split" else getattr(hr.sources, sys.argv[1]))(sys.argv[2])
    harness.report(rate=1 / (time.perf_counter() - began), peak=peak_resident_bytes())
