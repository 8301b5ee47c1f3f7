"""Runs contestants in fresh processes, in interleaved rounds, and watches their memory."""

from __future__ import annotations

import contextlib
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import psutil

MiB = 1 << 20
# A contestant past this is killed, so that a benchmark cannot take the machine down.
MEMORY_CAP = 8192 * MiB


@dataclass
class Outcome:
    reports: list[dict[str, Any]] = field(default_factory=list)
    peak_mib: float = 0.0
    error: str = ""

    def values(self, key: str) -> list[float]:
        return [report[key] for report in self.reports]

    def median(self, key: str) -> float:
        return statistics.median(self.values(key))


def report(**figures: Any) -> None:
    """A contestant's last words."""
    print("\nRESULT " + json.dumps(figures), flush=True)


def run(
    arguments: Sequence[object],
    outcome: Outcome | None = None,
    interval: float = 0.25,
    cap: int = MEMORY_CAP,
    seconds: float = math.inf,
) -> Outcome:
    """Run `python -m ARGUMENTS`, sampling the proportional set size of its process tree."""
    outcome, deadline = outcome or Outcome(), time.monotonic() + seconds
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        child = psutil.Popen(
            [sys.executable, "-m", *map(str, arguments)], stdout=output, stderr=subprocess.STDOUT
        )
        while child.poll() is None:
            with contextlib.suppress(psutil.Error):
                tree = [child, *child.children(recursive=True)]
                used = sum(proportional_size(process) for process in tree)
                outcome.peak_mib = max(outcome.peak_mib, used / MiB)
                if used > cap or time.monotonic() > deadline:
                    for process in tree:
                        process.kill()
            time.sleep(interval)
        output.seek(0)
        lines = output.read().splitlines()
    results = [line.removeprefix("RESULT ") for line in lines if line.startswith("RESULT ")]
    if results:
        outcome.reports.append(json.loads(results[-1]))
    else:
        outcome.error = lines[-1] if lines else f"exit status {child.returncode}"
    return outcome


def race(contestants: Mapping[str, Sequence[object]], rounds: int) -> dict[str, Outcome]:
    """Every round runs each contestant once, so that a noisy minute falls on all of them alike."""
    outcomes = {name: Outcome() for name in contestants}
    for number in range(rounds):
        for name, arguments in contestants.items():
            if not outcomes[name].error:
                print(f"round {number + 1} of {rounds}: {name}", file=sys.stderr)
                run(arguments, outcomes[name])
    for name in [name for name, outcome in outcomes.items() if outcome.error]:
        print(f"{name} did not run: {outcomes.pop(name).error}")
    return outcomes


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")


def ratio(ours: Outcome, theirs: Outcome, key: str = "rate") -> str:
    """The median of the rounds' own ratios, and their range."""
    ratios = [a / b for a, b in zip(ours.values(key), theirs.values(key), strict=True)]
    return f"{statistics.median(ratios):.2f}x ({min(ratios):.2f}-{max(ratios):.2f})"


def print_rates(title: str, outcomes: Mapping[str, Outcome], ours: str) -> None:
    rows = []
    for name, outcome in sorted(outcomes.items(), key=lambda item: -item[1].median("rate")):
        lead = "" if name == ours else ratio(outcomes[ours], outcome)
        rows.append([name, f"{outcome.median('rate'):,.0f}", lead, f"{outcome.peak_mib:,.0f}"])
    print_table(title, ["Loader", "samples/s", f"{ours} is", "peak PSS, MiB"], rows)


def proportional_size(process: psutil.Process) -> int:
    memory = process.memory_full_info()
    return int(getattr(memory, "pss", memory.uss))
