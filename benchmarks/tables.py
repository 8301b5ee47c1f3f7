"""The standard job from Parquet: its rate against `datasets`, and its memory on large row groups."""

from __future__ import annotations

import itertools
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import harness, standard_job
from benchmarks.harness import MiB
from benchmarks.user_code import BATCH, MEAN, SIDE, STD

WINDOW, BUDGET = 1000, "256MiB"
MB, GB = 10**6, 10**9
OURS = "headrace, Parquet"


def measure_rate(copies: Path, rounds: int = 5) -> None:
    with tempfile.TemporaryDirectory(dir=copies.parent) as folder:
        # At least one file for each of torch's workers, or some would idle.
        files, total = 2 * standard_job.WORKERS, sum(file.stat().st_size for file in copies.iterdir())
        _in_child("write", copies, folder, "datasets", total, total // files + 1, 0)
        contestants = {
            OURS: ["benchmarks.tables", "headrace", folder],
            "headrace, plain files": ["benchmarks.standard_job", "headrace", copies],
            "datasets' streaming, torch's loader": ["benchmarks.tables", "datasets", folder],
        }
        harness.print_rates("The standard job from Parquet", harness.race(contestants, rounds), OURS)


def measure_memory(copies: Path) -> None:
    rows = []
    for writer, group in itertools.product(("datasets", "pyarrow"), (100 * MB, GB)):
        for total in (4 * GB, 4 * GB // 10):
            with tempfile.TemporaryDirectory(dir=copies.parent) as folder:
                written = _in_child("write", copies, folder, writer, total, GB, group)
                found = _in_child("memory", folder)
            limit = 1.1 * (found["imports"] + 256)
            is_whole = found["rows"] == found["distinct"] == written["rows"]
            sizes = [f"{size:,.0f}" for size in (found["imports"], found["half"], found["peak"], limit)]
            rows.append([writer, f"{min(group, total) // MB:,}", f"{total // MB:,}", *sizes, is_whole])
    header = [
        "Writer",
        "row groups, MB",
        "data, MB",
        "after imports",
        "peak at half",
        "peak",
        "limit",
        "all rows",
    ]
    harness.print_table(f"The process under memory={BUDGET!r}, in MiB", header, rows)


def _in_child(*arguments: object) -> dict[str, Any]:
    outcome = harness.run(["benchmarks.tables", *arguments])
    if outcome.error:
        raise RuntimeError(outcome.error)
    return outcome.reports[0]


def _photos(copies: Path, total: int) -> Iterator[dict[str, Any]]:
    """A number after each JPEG's end keeps a dictionary from storing repeats once."""
    for number, file in enumerate(itertools.cycle(sorted(copies.iterdir()))):
        if total <= 0:
            return
        total -= len(data := file.read_bytes())
        yield {
            "image": {"bytes": data + b"%d" % number, "path": file.name},
            "label": number % 2,
            "id": number,
        }


def _write(copies: Path, folder: Path, writer: str, total: int, each: int, group: int) -> None:
    """With each writer's defaults, but for the row groups' size if `group` is not 0."""
    import datasets
    import pyarrow as pa
    import pyarrow.parquet as pq

    label = datasets.ClassLabel(names=["even", "odd"])
    features = datasets.Features(image=datasets.Image(), label=label, id=datasets.Value("int64"))
    photos, count = _photos(copies, total), 0
    for number in range(-(-total // each)):
        rows, size = [], 0
        while size < each and (row := next(photos, None)):
            rows.append(row)
            size += len(row["image"]["bytes"])
        table, file = pa.Table.from_pylist(rows, features.arrow_schema), folder / f"{number}.parquet"
        count, in_group = count + len(rows), -(-len(rows) * group // size) or None
        del rows
        if writer == "datasets":
            datasets.Dataset(table, fingerprint="unused").to_parquet(file, batch_size=in_group)
        else:
            pq.write_table(table, file, row_group_size=in_group)
    harness.report(rows=count)


def _loader(folder: str, **options: Any) -> Any:
    import headrace as hr
    from headrace.vision import Flip, Load, Normalize, RandomResizedCrop

    load = Load(RandomResizedCrop(SIDE), Flip(), Normalize())
    return hr.Loader(hr.sources.parquet(folder).shuffle(WINDOW).map(load).batch(BATCH), **options)


def _streaming(folder: str) -> Any:
    import datasets
    import torch
    from torchvision import transforms

    steps = [transforms.RandomResizedCrop(SIDE), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    transform = transforms.Compose([*steps, transforms.Normalize(MEAN, STD)])
    rows = datasets.load_dataset("parquet", data_files=f"{folder}/*.parquet", split="train", streaming=True)
    rows = rows.shuffle(seed=0, buffer_size=WINDOW)
    rows = rows.map(lambda row: {"pixels": transform(row["image"].convert("RGB"))}, remove_columns=["image"])
    return torch.utils.data.DataLoader(rows, BATCH, num_workers=standard_job.WORKERS)


def _watch_memory(folder: str) -> None:
    import pyarrow.parquet  # noqa: F401

    import headrace.sources
    import headrace.vision  # noqa: F401

    def status(field: str) -> float:
        lines = Path("/proc/self/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / MiB

    imports, half, ids = status("VmRSS"), 0.0, []
    with _loader(folder, memory=BUDGET) as loader:
        for step, batch in enumerate(loader):
            ids += batch["id"].tolist()
            half = status("VmHWM") if step == len(loader) // 2 else half
    harness.report(imports=imports, half=half, peak=status("VmHWM"), rows=len(ids), distinct=len(set(ids)))


if __name__ == "__main__":
    os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1")
    task, place, *rest = sys.argv[1:]
    if task == "write":
        _write(Path(place), Path(rest[0]), rest[1], *map(int, rest[2:]))
    elif task == "memory":
        _watch_memory(place)
    else:
        batches, field = (_loader(place), "image") if task == "headrace" else (_streaming(place), "pixels")
        harness.report(rate=standard_job.time_epoch(lambda: (batch[field] for batch in batches)))
