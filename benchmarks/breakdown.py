"""Where one image's microseconds go in the standard job, on one thread, beside what nothing could avoid."""

from __future__ import annotations

import io
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg

import headrace as hr
from benchmarks import harness
from benchmarks.epochs import AUGMENT
from benchmarks.user_code import BATCH, SIDE
from headrace.vision import Load, Resize
from headrace.vision.decode import entropy

FILES, REPEATS = 1000, 5
PARTS = ("read", "index", "decode", "transform")


def measure(copies: Path) -> None:
    files = sorted(map(str, copies.iterdir()))[:FILES]
    plain = hr.Pipeline(files).shuffle()
    cached = plain.map(Load(Resize(256))).cache(copies.with_name("breakdown-cache"))
    indexed, mapped = _loader(plain), _loader(cached)
    for loader in (indexed, indexed, mapped):
        _epoch(loader)
    kinds = {"first epoch": lambda: _loader(plain), "indexed": lambda: indexed, "cached": lambda: mapped}
    rounds = [{name: _epoch(loader()) for name, loader in kinds.items()} for _ in range(REPEATS)]
    best = {name: min((one[name] for one in rounds), key=lambda parts: parts["all"]) for name in kinds}
    rows = [[part, *(f"{parts[part]:.0f}" for parts in best.values())] for part in best["indexed"]]
    harness.print_table("Microseconds an image, in the quickest of five epochs", ["Part", *kinds], rows)
    data, batch = [Path(file).read_bytes() for file in files], np.ones((BATCH, 3, SIDE, SIDE), np.float32)
    room = bytearray(max(map(len, data)))
    references: dict[str, Callable[[int], Any]] = {
        "reading the file into a buffer": lambda i: io.FileIO(files[i]).readinto(room),
        "filling its row of the batch with zeros": lambda i: batch[i % BATCH].fill(0),
        "skipping all its Huffman codes, as building its index does": lambda i: entropy.build(data[i]),
        "libjpeg-turbo's decode of all of it": lambda i: simplejpeg.decode_jpeg(data[i]),
    }
    rows = [
        [name, f"{min(_each(job, len(files)) for _ in range(REPEATS)):.0f}"]
        for name, job in references.items()
    ]
    harness.print_table("For comparison", ["Work", "microseconds"], rows)


def _loader(pipeline: hr.Pipeline) -> hr.Loader:
    return hr.Loader(pipeline.map(AUGMENT).batch(BATCH), executor="inline")


def _epoch(loader: hr.Loader) -> dict[str, float]:
    before = loader.stats()
    for _ in loader:
        pass
    after = loader.stats()
    each = 1e6 / (after.samples - before.samples)
    spent = {name: total - before.stage_seconds.get(name, 0) for name, total in after.stage_seconds.items()}
    parts = {part: each * sum(s for name, s in spent.items() if name.endswith(f"/{part}")) for part in PARTS}
    parts["cache look-up"], total = each * spent.get("cache", 0), each * (after.seconds - before.seconds)
    return parts | {"planning and the engine": total - sum(parts.values()), "all": total}


def _each(job: Callable[[int], Any], count: int) -> float:
    began = time.perf_counter()
    for number in range(count):
        job(number)
    return (time.perf_counter() - began) / count * 1e6
