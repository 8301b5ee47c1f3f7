"""The GPU benchmarks, in ten minutes at most. `--device cpu` tries the same code out at a small size."""

from __future__ import annotations

import argparse
import importlib.util
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks import harness, photos
from benchmarks.harness import MiB, Outcome

SECONDS, FILES = 540, 5000
# CUDA's libraries and 16 workers' batches pass the usual cap.
MEMORY_CAP = min(32768 * MiB, psutil.virtual_memory().total * 3 // 4)
LOADERS = {"headrace": "headrace", "on_device": "headrace, on_device=True", "torch": "torch's loader"}


class Suite:
    def __init__(self, device: str, rounds: int) -> None:
        self._device, self._rounds, self._deadline = device, rounds, time.monotonic() + SECONDS
        self.is_complete = True

    def training(self, copies: Path) -> None:
        outcomes = {name: Outcome() for name in (*LOADERS, "none")}
        for _ in range(self._rounds):
            for name, outcome in outcomes.items():
                self._run(["benchmarks.gpu_feeding", "train", name, copies], outcome)
        theirs, rows = outcomes["torch"], []
        for name, outcome in outcomes.items():
            if outcome.reports:
                lead = harness.ratio(outcome, theirs) if len(outcome.reports) == len(theirs.reports) else ""
                figures = f"{outcome.median('rate'):,.0f}", lead, f"{outcome.peak_mib:,.0f}"
                rows.append([LOADERS.get(name, "one batch that stays on the device"), *figures])
        header = ["Fed by", "images/s", "against torch's loader", "peak PSS, MiB"]
        harness.print_table("ResNet-50 in torch", header, rows)

    def workers(self, copies: Path) -> None:
        outcomes = {
            title: self._run(["benchmarks.gpu_feeding", "workers", name, copies])
            for name, title in LOADERS.items()
        }
        rates = {title: outcome.reports[0]["rate"] for title, outcome in outcomes.items() if outcome.reports}
        counts = next(iter(rates.values()), ())
        rows = [[count, *(f"{own[count]:,.0f}" for own in rates.values())] for count in counts]
        harness.print_table("Images a second that reach the device", ["Workers", *rates], rows)

    def memory(self, frameworks: list[str]) -> None:
        peaks, steps = [], []
        for framework in frameworks:
            for found in self._run(["benchmarks.gpu_memory", framework]).reports:
                for each in found["predictions"]:
                    sizes = (f"{each[key] / MiB:,.0f}" for key in ("predicted", "actual"))
                    peaks.append(
                        [
                            framework,
                            *each["case"][:2],
                            *sizes,
                            f"{each['predicted'] / each['actual'] - 1:+.1%}",
                        ]
                    )
                times = (f"{found[key] * 1000:.1f}" for key in ("plain", "step"))
                steps.append([framework, *times, f"{found['step'] / found['plain'] - 1:+.1%}"])
        header = ["Framework", "Model", "Batch", "predicted, MiB", "allocator, MiB", "error"]
        harness.print_table("The predicted peak of a training step", header, peaks)
        harness.print_table(
            "A step of the first model", ["Framework", "plain loop, ms", "Step, ms", "cost"], steps
        )

    def can_use(self, framework: str) -> bool:
        """Asked in another process, so that this one takes none of the GPU."""
        question = f"why_unusable({framework!r}, {self._device == 'gpu'})"
        script = f"from benchmarks.gpu_devices import why_unusable; raise SystemExit({question} or 0)"
        return subprocess.run([sys.executable, "-W", "ignore", "-c", script]).returncode == 0

    def _run(self, arguments: list[object], outcome: Outcome | None = None) -> Outcome:
        outcome, left = outcome or Outcome(), self._deadline - time.monotonic()
        if left > 0:
            harness.run([*arguments, self._device], outcome, interval=2, cap=MEMORY_CAP, seconds=left)
        if outcome.error or left <= 0:
            reason = outcome.error if time.monotonic() < self._deadline else "the time is up"
            print(f"{' '.join(map(str, arguments[:3]))} did not run: {reason}")
            self.is_complete = False
        return outcome


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--device", choices=("gpu", "cpu"), default="gpu")
    parser.add_argument("--photos", type=Path, help="a folder of JPEGs; synthetic ones by default")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    suite = Suite(options.device, options.rounds)
    if not (frameworks := list(filter(suite.can_use, ("torch", "paddle")))):
        raise SystemExit("These benchmarks need torch or Paddle, on a GPU.")
    if "torch" in frameworks:
        if not importlib.util.find_spec("torchvision"):
            print("torchvision is not installed, so torch's loader does the same work with Pillow.")
        with tempfile.TemporaryDirectory(prefix="headrace-bench-") as scratch:
            files = FILES if options.device == "gpu" else 100
            copies = photos.write_copies(photos.originals(options.photos), files, Path(scratch, "copies"))
            suite.training(copies)
            suite.workers(copies)
    suite.memory(frameworks)
    sys.exit(not suite.is_complete)


if __name__ == "__main__":
    main()
