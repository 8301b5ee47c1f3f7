"""A classifier's augmentation over a long list, under a budget of 256 MiB."""

from __future__ import annotations

import itertools
import sys
import time

import headrace as hr
from benchmarks.harness import MiB, report
from headrace.cli.report import peak_resident_bytes
from headrace.vision import Flip, Load, Normalize, RandomCrop, Resize, Rotate

BATCHES = 625


def main(list_file: str, pause: float) -> None:
    augment = Resize((250, 250), filter="lanczos"), Flip(), Flip(vertical=True), Rotate(3), RandomCrop(224)
    pipeline = hr.sources.image_list(list_file).shuffle().map(Load(*augment, Normalize(0, 1, bgr=True)))
    with hr.Loader(pipeline.batch(64), memory="256MiB") as loader:
        for step, _batch in enumerate(itertools.islice(loader, BATCHES)):
            if step % 50 == 0:
                time.sleep(pause)
        stats = loader.stats()
    report(rate=stats.samples_per_second, held=stats.peak_bytes / MiB, resident=peak_resident_bytes() / MiB)


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
