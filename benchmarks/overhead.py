"""What the engine itself costs, in microseconds a sample, with a map that does nothing."""

from __future__ import annotations

import time
from functools import partial

import headrace as hr
from benchmarks.harness import report

SAMPLES = 300_000


def main() -> None:
    pipeline = hr.Pipeline(range(SAMPLES)).shuffle().map(lambda x: x)
    stream = hr.Stream(lambda: range(SAMPLES)).map(lambda x: x)
    threaded = partial(hr.Loader, executor="threads")
    loaders = {
        "pipeline, batch 64": threaded(pipeline.batch(64)),
        "pipeline, batch 64, inline": hr.Loader(pipeline.batch(64), executor="inline"),
        "pipeline, batch 8": threaded(pipeline.batch(8)),
        "pipeline, no batches": threaded(pipeline),
        "stream, batch 64": threaded(stream.batch(64)),
        "stream, no batches": threaded(stream),
    }
    costs = {}
    for name, loader in loaders.items():
        began = time.perf_counter()
        for _ in loader:
            pass
        costs[name] = (time.perf_counter() - began) / SAMPLES * 1e6
    report(**costs)


if __name__ == "__main__":
    main()
