"""SSD's preprocessing of 5,000 large photos under 256 MiB: the resident size along the way."""

from __future__ import annotations

import itertools
import sys

import psutil

from benchmarks import ssd
from benchmarks.harness import MiB, report

SAMPLES = 5000


def main(list_file: str) -> None:
    loader, process, resident = ssd.headrace(list_file), psutil.Process(), []
    for batch in itertools.chain.from_iterable(itertools.repeat(loader)):
        resident += [process.memory_info().rss / MiB] * len(batch["image"])
        if len(resident) >= SAMPLES:
            break
    report(fifths=[max(resident[start : start + SAMPLES // 5]) for start in range(0, SAMPLES, SAMPLES // 5)])


if __name__ == "__main__":
    main(sys.argv[1])
