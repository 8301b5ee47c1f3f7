"""The first batch of a billion shuffled records, from the epoch's "start" or its "middle"."""

from __future__ import annotations

import sys
import time
from pathlib import Path

from benchmarks.harness import MiB, report


class Lazy:
    def __len__(self) -> int:
        return 10**9

    def __getitem__(self, index: int) -> dict[str, object]:
        return {"path": f"{index // 10**5}/{index}.jpg", "label": index % 1000}


if __name__ == "__main__":
    began = time.perf_counter()
    import headrace as hr

    imported = time.perf_counter()
    loader = hr.Loader(hr.Pipeline(Lazy()).shuffle().batch(64))
    if sys.argv[1] == "middle":
        loader.load_state_dict(loader.state_dict() | {"position": 10**9 // 2})
    next(iter(loader))
    seconds = time.perf_counter() - imported
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) << 10
    report(**{"import": imported - began, "batch": seconds, "peak": peak / MiB})
