"""Writes small JPEGs of many kinds for the fuzzer to damage."""

import itertools
import sys
from pathlib import Path

import numpy as np
from PIL import Image

rng = np.random.default_rng(0)
kinds = itertools.product(("L", "RGB"), (0, 1, 2), (0, 1, 5), ((9, 11), (150, 33), (275, 40)))
for number, (mode, subsampling, restarts, size) in enumerate(kinds):
    coarse = Image.fromarray(rng.integers(0, 256, (rng.integers(2, 40), rng.integers(2, 200), 3), np.uint8))
    options = {"quality": int(rng.choice([10, 75, 100])), "optimize": number % 2, "subsampling": subsampling}
    coarse.resize(size).convert(mode).save(
        Path(sys.argv[1], f"{number}.jpg"), restart_marker_blocks=restarts, **options
    )
