"""The plan's time and memory, `Step` against a plain loop, and the plan against the allocators.

python -m benchmarks.device [speed | accuracy]
"""

from __future__ import annotations

import contextlib
import io
import itertools
import json
import statistics
import sys
import time
from typing import Any

import numpy as np

import headrace as hr
from benchmarks import device_allocator, device_models, harness
from benchmarks.harness import MiB
from headrace.cli import app
from headrace.cli.report import peak_resident_bytes

FRAMEWORKS = ("paddle", "torch")
BATCH_SIZES = {"ResNet-50": (8, 16), "encoder": (8, 32), "YOLOv3": (2, 4)}
# Step's own work is the same for every batch, so a small batch is the harder case.
STEP_BATCH, STEP_SIDE, STEP_PAIRS = 4, 112, 20


def speed(rounds: int) -> None:
    """The part that needs a quiet machine."""
    rows = []
    for target in ("paddle.py:build", "paddle.py:build_static", "torch.py:build"):
        began = time.perf_counter()
        figures = _run("command", device_models.EXAMPLES / f"yolov3_{target}")
        rows.append(
            [f"yolov3_{target}", f"{time.perf_counter() - began:.1f}", f"{figures['resident'] / MiB:,.0f}"]
        )
    title = "headrace plan --memory 16GiB, for YOLOv3 at 800x800 and batch 16"
    harness.print_table(title, ["Function", "seconds", "peak RSS, MiB"], rows)
    rows = []
    for framework in FRAMEWORKS:
        times = _run("overhead", framework, rounds * STEP_PAIRS)
        # Going first or second changes a step's time, so each ratio is over both orders.
        ours, plain = (np.reshape(times[side], (-1, 2)).sum(axis=1) for side in ("step", "plain"))
        low, middle, high = np.quantile(ours / plain - 1, [0.25, 0.5, 0.75])
        medians = (f"{statistics.median(times[side]) * 1000:.1f}" for side in ("plain", "step"))
        own = f"{times['own'] * 1000:.2f} ({times['own'] / statistics.median(times['plain']):.2%})"
        rows.append([framework, *medians, f"{middle:+.1%} ({low:+.1%} to {high:+.1%})", own])
    title = f"ResNet-18 on {STEP_BATCH} images of {STEP_SIDE} pixels: {rounds * STEP_PAIRS} pairs of steps"
    header = ["Framework", "plain loop, ms", "Step, ms", "cost: median (quartiles)", "Step's own work, ms"]
    harness.print_table(title, header, rows)


def accuracy() -> None:
    rows = []
    for framework, (name, sizes) in itertools.product(FRAMEWORKS, BATCH_SIZES.items()):
        for size in sizes:
            figures = _run("prediction", framework, name, size)
            predicted, actual = figures["predicted"], figures["actual"]
            mebibytes = f"{predicted / MiB:,.0f}", f"{actual / MiB:,.0f}"
            rows.append([framework, name, size, *mebibytes, f"{predicted / actual - 1:+.1%}"])
    header = ["Framework", "Model", "Batch", "predicted, MiB", "allocator, MiB", "error"]
    harness.print_table("The predicted peak of a training step on the CPU", header, rows)


def _run(*arguments: object) -> dict[str, Any]:
    outcome = harness.run(["benchmarks.device", *arguments])
    if outcome.error:
        raise SystemExit(f"{arguments}: {outcome.error}")
    return outcome.reports[0]


def _prediction(framework: str, name: str, size: str) -> None:
    def build() -> device_allocator.Job:
        model, loss_fn, batch, optimizer = device_models.build(framework, name, int(size))
        if isinstance(batch, dict):  # a loader's batch is not in the framework's allocator
            batch = {key: tensor.clone() for key, tensor in batch.items()}
        return model, loss_fn, batch, optimizer

    actual = device_allocator.peak(framework, build)
    model, loss_fn, batch, optimizer = device_models.build(framework, name, 3)
    plan = hr.device.plan(model, loss_fn, batch, optimizer=optimizer)
    assert plan.method == "traced", plan
    harness.report(predicted=plan.peak(int(size)), actual=actual)


def _command(target: str) -> None:
    with contextlib.redirect_stdout(io.StringIO()) as output:
        app(["plan", target, "--memory", "16GiB", "--json"], standalone_mode=False)
    harness.report(peak=json.loads(output.getvalue())["peak"], resident=peak_resident_bytes())


def _overhead(framework: str, pairs: str) -> None:
    job = model, loss_fn, batch, optimizer = device_models.build(
        framework, "ResNet-18", STEP_BATCH, STEP_SIDE
    )
    step = hr.device.Step(model, loss_fn, optimizer)
    sides = [("plain", lambda: device_allocator.plain_step(*job)), ("step", lambda: step(batch))]
    times: dict[str, list[float]] = {"plain": [], "step": []}
    for pair in range(int(pairs) + 1):
        for side, run in sides if pair % 2 else sides[::-1]:
            began = time.perf_counter()
            run()
            times[side].append(time.perf_counter() - began)
    # With nothing to compute, what remains is Step's own work, which the pairs' noise would hide.
    optimizer.step, bias = lambda: None, list(model.parameters())[-1]
    idle, began = hr.device.Step(model, lambda *_: bias.sum(), optimizer), time.perf_counter()
    for _ in range(200):
        idle(batch)
    harness.report(own=(time.perf_counter() - began) / 200, **{side: t[1:] for side, t in times.items()})


if __name__ == "__main__":
    parts: dict[str, Any] = {"speed": lambda: speed(3), "accuracy": accuracy}
    parts |= {"prediction": _prediction, "command": _command, "overhead": _overhead}
    part, *arguments = sys.argv[1:] or ["speed"]
    parts[part](*arguments)
