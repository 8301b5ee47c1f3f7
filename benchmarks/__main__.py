"""Runs the benchmarks and prints their tables."""

from __future__ import annotations

import argparse
import importlib
import inspect
import itertools
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import psutil

from benchmarks import (
    breakdown,
    cache_check,
    folder_scripts,
    harness,
    opening,
    photos,
    quality,
    recipes,
    s3_clients,
    speech,
    ssd,
    standard_job,
    tables,
    whisper,
)


class Suite:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options = options
        self.scratch = scratch
        self.originals = photos.originals(options.photos)

    @cached_property
    def copies(self) -> Path:
        return photos.write_copies(self.originals, self.options.files, self.scratch / "copies")

    def speed(self) -> None:
        names = ["headrace", *(self.options.peers or list(standard_job.CONTESTANTS)[1:])]
        contestants = {name: ["benchmarks.standard_job", name, self.copies] for name in names}
        title = (
            f"The standard job: first epoch of {self.options.files:,} files, {standard_job.WORKERS} workers"
        )
        harness.print_rates(title, harness.race(contestants, self.options.rounds), "headrace")

    def epochs(self) -> None:
        peer = (self.options.peers or ["grain"])[0]
        sides = ("headrace", "files"), (peer, "files"), ("headrace", "cached"), ("grain", "cached")
        contestants = {" on ".join(side): ["benchmarks.epochs", *side, self.copies] for side in sides}
        if len(outcomes := harness.race(contestants, self.options.rounds)) < len(sides):
            return
        indexed, theirs, cached, theirs_cached = outcomes.values()
        cases = {
            "first epoch": (indexed, theirs, "first"),
            "second epoch": (indexed, theirs, "second"),
            "fourth epoch": (indexed, theirs, "rate"),
            "cached; the peer on the files": (cached, theirs, "rate"),
            "cached; Grain on the same pixels": (cached, theirs_cached, "rate"),
        }
        rows = [
            [name, f"{a.median(key):,.0f}", f"{b.median(key):,.0f}", harness.ratio(a, b, key)]
            for name, (a, b, key) in cases.items()
        ]
        harness.print_table(
            "The standard job over epochs", ["", "headrace, /s", f"{peer}, /s", "ratio"], rows
        )
        print(f"\nThe index takes {indexed.median('index'):.0f} MiB.")
        print(f"Apart from mapped files, the cached run takes {cached.median('unmapped'):.0f} MiB.")

    def recipes(self) -> None:
        sets = dict.fromkeys(("deit", "views"), self.copies)
        if self.options.coco:
            objects = recipes.write_sets(
                self.options.coco, min(self.options.files, 1000), self.scratch / "coco"
            )
            sets |= dict.fromkeys(("mosaic", "cached mosaic", "jitter"), objects)
        else:
            print("The detection recipes need --coco.")
        contestants = {
            f"{name} by {whose}": ["benchmarks.recipes", name, whose, data]
            for name, data in sets.items()
            for whose in ("headrace", "its peer")
            if (name, whose) != ("cached mosaic", "its peer")
        }
        outcomes, rows = harness.race(contestants, self.options.rounds), []
        for name in sets:
            ours, theirs = (
                outcomes.get(f"{name} by headrace"),
                outcomes.get(f"{name.split()[-1]} by its peer"),
            )
            if ours and theirs:
                rates = (f"{outcome.median('rate'):,.0f}" for outcome in (ours, theirs))
                peaks = f"{ours.peak_mib:,.0f} against {theirs.peak_mib:,.0f}"
                rows.append([name, recipes.RECIPES[name][0], *rates, harness.ratio(ours, theirs), peaks])
        header = ["Recipe", "Peer", "headrace, /s", "Peer, /s", "headrace is", "peak PSS, MiB"]
        harness.print_table("The recipes' second epoch", header, rows)

    def workers(self) -> None:
        peer, rows, cores = (self.options.peers or ["grain"])[0], [], psutil.cpu_count() or 1
        sides = ("Load", "threads"), ("Load", "processes"), ("peer", peer)
        for count in sorted({min(2**power, cores) for power in range(cores.bit_length() + 1)}):
            contestants = {side[1]: ["benchmarks.workers", *side, count, self.copies] for side in sides}
            outcomes = harness.race(contestants, self.options.rounds)
            rates = [
                f"{outcomes[name].median('rate'):,.0f}" if name in outcomes else "" for name in contestants
            ]
            rows.append([count, *rates])
        header = ["Workers", "threads, /s", "processes, /s", f"{peer}, /s"]
        harness.print_table("The standard job's second epoch", header, rows)

    def own_function(self) -> None:
        sides = {name: ["benchmarks.workers", "opencv", name] for name in ("auto", "threads")}
        outcomes = harness.race(
            {name: [*side, standard_job.WORKERS, self.copies] for name, side in sides.items()},
            self.options.rounds,
        )
        rows = [
            [
                name,
                f"{o.median('rate'):,.0f}",
                harness.ratio(o, outcomes["threads"]),
                f"{o.median('first_batch'):.2f}",
            ]
            for name, o in outcomes.items()
        ]
        harness.print_table(
            "An OpenCV function", ["Executor", "/s", "against threads", "first batch, s"], rows
        )
        sides = {"headrace": ["torchvision", "auto"], "torch": ["peer", "torch-pillow"]}
        outcomes = harness.race({n: ["benchmarks.workers", *s, 16, self.copies] for n, s in sides.items()}, 1)
        rows = [[name, f"{outcome.median('pss'):,.0f}"] for name, outcome in outcomes.items()]
        harness.print_table("A torchvision function in 16 workers", ["Loader", "PSS, MiB"], rows)

    def step_cost(self) -> None:
        names = {"headrace": "auto", "headrace, in a process": "processes", "torch with torchvision": "torch"}
        contestants = {name: ["benchmarks.step_cost", loader, self.copies] for name, loader in names.items()}
        rows = [
            [name, *(f"{outcome.median(step):.2f}" for step in ("launching", "python"))]
            for name, outcome in harness.race(contestants, self.options.rounds).items()
        ]
        harness.print_table("Times as long when fed", ["One worker of", "Launching ops", "Pure Python"], rows)
        (outcome,) = harness.race({"gil": ["benchmarks.gil", self.copies]}, self.options.rounds).values()
        epochs = list(outcome.reports[0])
        row = [f"{outcome.median(epoch):.0f}" for epoch in epochs]
        harness.print_table("Microseconds an image that a worker holds the GIL", epochs, [row])

    def large_set(self) -> None:
        copies, rows = photos.write_copies(self.originals, 40_000, self.scratch / "40000"), []
        for variant in ("256MiB", "256MiB, folder"):
            outcome = harness.run(["benchmarks.epochs", "headrace", variant, copies])
            figures = *map(outcome.median, ("first", "rate", "index", "held")), outcome.peak_mib
            rows.append([variant, *(f"{figure:,.0f}" for figure in figures)])
        header = ["", "first, /s", "fourth, /s", "index, MiB", "headrace's count, MiB", "peak PSS, MiB"]
        harness.print_table("The standard job on 40,000 distinct files", header, rows)
        shutil.rmtree(copies)

    def breakdown(self) -> None:
        breakdown.measure(self.copies)

    def cache_check(self) -> None:
        cache_check.measure(self.copies)

    def training(self) -> None:
        names = "headrace", "torch-tensors"
        outcomes = harness.race(
            {n: ["benchmarks.training", n, self.copies] for n in names}, self.options.rounds
        )
        rows = [
            [
                name,
                *(f"{o.median(key):.1f}" for key in ("seconds", "waiting")),
                harness.ratio(outcomes[names[0]], o),
            ]
            for name, o in outcomes.items()
        ]
        harness.print_table("Training", ["Loader", "seconds", "of them waiting", "headrace is"], rows)

    def ops(self) -> None:
        importlib.import_module("benchmarks.ops").measure(self.options.rounds)

    def device_speed(self) -> None:
        importlib.import_module("benchmarks.device").speed(self.options.rounds)

    def device_accuracy(self) -> None:
        importlib.import_module("benchmarks.device").accuracy()

    def drop_ins(self) -> None:
        rows, workers = [], standard_job.WORKERS
        jobs = ("standard", workers, self.copies), ("tiny", workers, "tiny"), ("tiny", 0, "tiny")
        for framework, (job, count, data) in itertools.product(("torch", "paddle"), jobs):
            sides = {
                side: ["benchmarks.drop_ins", framework, side, count, data]
                for side in ("original", "drop-in")
            }
            outcomes = harness.race(sides, self.options.rounds)
            if len(outcomes) == 2:
                theirs, ours = outcomes.values()
                rates = f"{theirs.median('rate'):,.0f} / {ours.median('rate'):,.0f}"
                peaks = f"{theirs.peak_mib:,.0f} / {ours.peak_mib:,.0f}"
                rows.append([framework, job, count, rates, harness.ratio(ours, theirs), peaks])
        header = ["Loader", "Samples", "Workers", "samples/s", "drop-in is", "peak PSS, MiB"]
        harness.print_table("Each original / its drop-in, on the same Dataset", header, rows)

    def fusing(self) -> None:
        rows, root = [], self.scratch / "classes"
        root.mkdir()
        photos.write_copies(self.originals, min(self.options.files, 6000), root / "photos")
        for name in folder_scripts.SCRIPTS:
            arguments = name, root, standard_job.WORKERS
            sides = {
                f"{name}, plain": [folder_scripts.__name__, *arguments],
                f"{name}, fused": ["headrace", "run", "--fuse", folder_scripts.__file__, *arguments],
            }
            if len(outcomes := harness.race(sides, self.options.rounds)) == 2:
                plain, fused = outcomes.values()
                rates = (f"{outcome.median('first'):,.0f}" for outcome in (plain, fused))
                ratios = (harness.ratio(fused, plain, epoch) for epoch in ("first", "second"))
                rows.append([name, *rates, *ratios, f"{plain.peak_mib:,.0f} to {fused.peak_mib:,.0f}"])
        header = ["Script", "Plain, /s", "Fused, /s", "First epoch", "Second epoch", "peak PSS, MiB"]
        harness.print_table("Unmodified scripts under headrace run --fuse", header, rows)

    def memory(self) -> None:
        names, rows = sorted(path.name for path in self.copies.iterdir()), []
        for lines, pause in ((40_000, 0), (40_000, 1), (400_000, 1)):
            list_file = self.scratch / "train.list"
            list_file.write_text("".join(f"copies/{names[i % len(names)]}\t{i % 10}\n" for i in range(lines)))
            outcome = harness.run(["benchmarks.case_a", list_file, pause], interval=0.05)
            if outcome.error:
                raise SystemExit(outcome.error)
            figures = outcome.median("held"), outcome.peak_mib, outcome.median("resident")
            rows.append([f"{lines:,}", "pauses" if pause else "fast", *(f"{value:.0f}" for value in figures)])
        header = ["Lines", "Consumer", "headrace's count, MiB", "peak PSS, MiB", "peak RSS, MiB"]
        harness.print_table('40,000 images in batches of 64 under memory="256MiB"', header, rows)

    @cached_property
    def large_photos(self) -> Path:
        return ssd.write_list(self.originals, 128, self.scratch / "large", (4000, 3000))

    def detection(self) -> None:
        usual = ssd.write_list(self.originals, min(self.options.files, 2000), self.scratch / "usual", None)
        for kind, list_file in (("the photos", usual), ("12-megapixel photos", self.large_photos)):
            names = "headrace", "torchvision", "albumentations"
            outcomes = harness.race({n: ["benchmarks.ssd", n, list_file] for n in names}, self.options.rounds)
            harness.print_rates(f"SSD's preprocessing of {kind}", outcomes, "headrace")

    def detection_memory(self) -> None:
        outcome = harness.run(["benchmarks.case_b", self.large_photos], interval=0.1)
        if outcome.error:
            raise SystemExit(outcome.error)
        row = [f"{outcome.peak_mib:.0f}", ", ".join(f"{size:.0f}" for size in outcome.reports[0]["fifths"])]
        header = ["peak PSS, MiB", "peak RSS of each 1,000, MiB"]
        harness.print_table('5,000 12-megapixel photos under memory="256MiB"', header, [row])

    def speech(self) -> None:
        manifest = speech.write_manifest(min(self.options.files, 5000), self.scratch / "speech")
        contestants = {name: ["benchmarks.speech", name, manifest] for name in ("headrace", "librosa")}
        harness.print_rates("Spectrograms", harness.race(contestants, self.options.rounds), "headrace")

    def parquet(self) -> None:
        tables.measure_rate(self.copies, self.options.rounds)

    def parquet_memory(self) -> None:
        tables.measure_memory(self.copies)

    def whisper(self) -> None:
        whisper.measure(self.scratch, self.options.rounds)

    def s3_clients(self) -> None:
        s3_clients.measure(self.copies, self.options.rounds)

    def files(self) -> None:
        opening.measure(self.scratch, self.options.rounds)
        contestants = {name: ["benchmarks.checking", name, self.copies] for name in ("check", "loader")}
        outcomes = harness.race(contestants, self.options.rounds)
        harness.print_rates("headrace check, and a loader that decodes in full", outcomes, "check")

    def _on_loopback(self, part: str) -> None:
        command = "-m", "benchmarks.scaling", part, self.copies, str(self.options.rounds)
        subprocess.run([sys.executable, "-m", "benchmarks.loopback", sys.executable, *command], check=True)

    def remote(self) -> None:
        self._on_loopback("remote")

    def shards(self) -> None:
        self._on_loopback("shards")

    def billion(self) -> None:
        self._on_loopback("billion")

    def overhead(self) -> None:
        (outcome,) = harness.race({"overhead": ["benchmarks.overhead"]}, self.options.rounds).values()
        rows = [[name, f"{outcome.median(name):.1f}"] for name in outcome.reports[0]]
        harness.print_table("The engine's cost with a trivial map", ["Shape", "microseconds a sample"], rows)

    def quality(self) -> None:
        quality.measure(self.originals)


PARTS: dict[str, Callable[[Suite], None]] = {
    name: part for name, part in vars(Suite).items() if inspect.isfunction(part) and not name.startswith("_")
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--photos", type=Path, help="a folder of JPEGs; synthetic ones by default")
    parser.add_argument(
        "--coco", type=Path, help="a folder with train2017/ and annotations/, for the recipes"
    )
    parser.add_argument("--files", type=int, default=10_000, help="how many distinct copies to make")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peers", nargs="+", choices=list(standard_job.CONTESTANTS)[1:])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="headrace-bench-") as scratch:
        suite = Suite(options, Path(scratch))
        for name in options.only:
            PARTS[name](suite)


if __name__ == "__main__":
    main()
