"""How long the standard job holds the GIL for each image: its time, less the calls that release it."""

from __future__ import annotations

import contextlib
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import simplejpeg

import headrace as hr
from benchmarks.epochs import AUGMENT
from benchmarks.harness import report
from benchmarks.user_code import BATCH
from headrace.cache import mapping
from headrace.vision import Load, Resize, native
from headrace.vision.decode import entropy
from headrace.vision.render import kernels

RELEASING = {
    native: ["load"],
    entropy: ["build", "cut", "decode"],
    kernels: ["run"],
    simplejpeg: ["decode_jpeg"],
    mapping: ["stamps_of"],
}


def microseconds(loader: hr.Loader) -> float:
    """Of one epoch, in all threads but the training loop's."""
    free = [0.0]

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            began = time.thread_time()
            try:
                return function(*arguments, **keywords)
            finally:
                free[0] += time.thread_time() - began

        return call

    with contextlib.ExitStack() as patches:
        for module, names in RELEASING.items():
            for name in names:
                patches.enter_context(mock.patch.object(module, name, timed(getattr(module, name))))
        began = time.process_time() - time.thread_time()
        images = sum(len(batch["image"]) for batch in loader)
        return (time.process_time() - time.thread_time() - began - free[0]) / images * 1e6


def main(copies: Path) -> None:
    files = hr.Pipeline(sorted(map(str, copies.iterdir())))
    with tempfile.TemporaryDirectory(dir=copies.parent) as folder:
        plain, cached = (
            hr.Loader(source.shuffle().map(AUGMENT).batch(BATCH), workers=1)
            for source in (files, files.map(Load(Resize(256))).cache(folder))
        )
        first, *later = (microseconds(plain) for _ in range(3))
        report(first=first, later=later[-1], cached=[microseconds(cached) for _ in range(4)][-1])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
