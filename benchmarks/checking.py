"""`headrace check` from its first step to its verdict, or a loader that only decodes the same files."""

from __future__ import annotations

import contextlib
import io
import os
import sys
import time

import headrace as hr
from benchmarks.harness import report
from headrace import vision
from headrace.cli import app

if __name__ == "__main__":
    name, folder = sys.argv[1:]
    began = time.perf_counter()
    if name == "check":
        with contextlib.redirect_stdout(io.StringIO()):
            app(["check", folder], standalone_mode=False)
    else:
        images = hr.sources.image_folder(folder).map(vision.Load(full_decode=True))
        for _ in hr.Loader(images.map(lambda record: record["image"].shape).batch(64), executor="threads"):
            pass
    report(rate=len(os.listdir(folder)) / (time.perf_counter() - began))
