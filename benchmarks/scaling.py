"""Object storage, shards and a billion records. Run as PART FOLDER ROUNDS under benchmarks.loopback."""

from __future__ import annotations

import io
import os
import sys
import tarfile
import tempfile
from pathlib import Path

from benchmarks import harness, object_store

_DELAY_SECONDS = 0.05
_SHARDS, _MOST_OBJECTS = 10, 5000


def remote(copies: Path, rounds: int) -> None:
    with tempfile.TemporaryDirectory(dir=copies.parent) as served:
        bucket = Path(served, "bucket")
        write_objects(copies, bucket)
        _write_shards(copies, bucket / "shards")
        with (
            object_store.serve("s3", Path(served)) as port,
            object_store.Relay(port) as prompt,
            object_store.Relay(port, _DELAY_SECONDS) as late,
        ):
            runs = {
                "objects, local": ["objects", bucket / "list"],
                "objects, S3": ["objects", "s3://bucket/list", prompt.port],
                "objects, S3, no relay": ["objects", "s3://bucket/list", port],
                "objects, S3 + 50 ms": ["objects", "s3://bucket/list", late.port],
                "shards, local": ["shards", bucket / "shards"],
                "shards, S3 + 50 ms": ["shards", "s3://bucket/shards", late.port],
            }
            outcomes = harness.race({n: ["benchmarks.storage_job", *run] for n, run in runs.items()}, rounds)
    harness.print_rates(
        "Objects", {n: o for n, o in outcomes.items() if "objects" in n}, "objects, S3 + 50 ms"
    )
    harness.print_rates("Shards", {n: o for n, o in outcomes.items() if "shards" in n}, "shards, S3 + 50 ms")


def shards(copies: Path, rounds: int) -> None:
    with tempfile.TemporaryDirectory(dir=copies.parent) as folder:
        _write_shards(copies, Path(folder))
        names = "shards", "webdataset-opencv", "webdataset-pillow"
        outcomes = harness.race({name: ["benchmarks.storage_job", name, folder] for name in names}, rounds)
    harness.print_rates("The standard job on local shards", outcomes, "shards")


def billion(copies: Path, rounds: int) -> None:
    outcomes = harness.race({where: ["benchmarks.billion", where] for where in ("start", "middle")}, rounds)
    rows = [
        [
            where,
            *(f"{outcome.median(key):.3f}" for key in ("import", "batch")),
            f"{outcome.median('peak'):.0f}",
        ]
        for where, outcome in outcomes.items()
    ]
    header = ["From the", "import, s", "first batch, s", "peak RSS, MiB"]
    harness.print_table("A billion lazy records, shuffled", header, rows)


def write_objects(copies: Path, bucket: Path) -> None:
    (bucket / "images").mkdir(parents=True)
    files = sorted(copies.iterdir())[:_MOST_OBJECTS]
    for file in files:
        os.link(file, bucket / "images" / file.name)
    (bucket / "list").write_text("".join(f"images/{file.name} {n % 10}\n" for n, file in enumerate(files)))


def _write_shards(copies: Path, folder: Path) -> None:
    """With a fractional time, and so an extended header for each file, as webdataset writes them."""
    folder.mkdir(exist_ok=True)
    files = sorted(copies.iterdir())
    for shard in range(_SHARDS):
        with tarfile.open(folder / f"{shard:03}.tar", "w") as archive:
            for file in files[shard::_SHARDS]:
                for suffix, content in (("cls", b"%d" % shard), ("jpg", file.read_bytes())):
                    entry = tarfile.TarInfo(f"{file.stem}.{suffix}")
                    entry.size, entry.mtime = len(content), 0.5
                    archive.addfile(entry, io.BytesIO(content))
    os.sync()


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]), int(sys.argv[3]))
