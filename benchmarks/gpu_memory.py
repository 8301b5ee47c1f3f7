"""`plan` against the allocator, and `Step` against a plain loop, in one framework: FRAMEWORK gpu|cpu."""

from __future__ import annotations

import gc
import statistics
import sys
import time
from functools import partial

import headrace as hr
from benchmarks import device_allocator, device_models
from benchmarks.gpu_devices import allocator_of, finish_work, moved, use_device
from benchmarks.harness import report

# A model, a batch size, and the side of its images.
ON_A_GPU = ("ResNet-50", 32, 224), ("ResNet-50", 64, 224), ("encoder", 64, 0)
ON_A_CPU = (("ResNet-18", 4, 64),)


def build(framework: str, on_gpu: bool, name: str, size: int, side: int) -> device_allocator.Job:
    use_device(framework, on_gpu)
    model, loss_fn, batch, optimizer = device_models.build(framework, name, size, side)
    return moved(framework, model, on_gpu), loss_fn, moved(framework, batch, on_gpu), optimizer


def prediction(framework: str, on_gpu: bool, name: str, size: int, side: int) -> dict[str, int]:
    make = partial(build, framework, on_gpu, name)
    if on_gpu:
        actual = _cuda_peak(framework, partial(make, size, side))
    else:
        actual = device_allocator.peak(framework, partial(make, size, side))
    model, loss_fn, batch, optimizer = make(3, side)
    return {
        "predicted": hr.device.plan(model, loss_fn, batch, optimizer=optimizer).peak(size),
        "actual": actual,
    }


def _cuda_peak(framework: str, make: partial[device_allocator.Job]) -> int:
    """As `device_allocator.peak`."""
    gc.collect()
    cuda = allocator_of(framework)
    before, job = cuda.memory_allocated(), make()
    device_allocator.plain_step(*job)
    (cuda.reset_peak_memory_stats if framework == "torch" else cuda.reset_max_memory_allocated)()
    device_allocator.plain_step(*job)
    return int(cuda.max_memory_allocated() - before)


def step_seconds(framework: str, on_gpu: bool) -> dict[str, float]:
    """In runs of several steps, so that any wait for the device that `Step` adds is felt."""
    job = model, loss_fn, batch, optimizer = build(framework, on_gpu, *(ON_A_GPU if on_gpu else ON_A_CPU)[0])
    step, count = hr.device.Step(model, loss_fn, optimizer), 10 if on_gpu else 1
    sides = [("plain", partial(device_allocator.plain_step, *job)), ("step", partial(step, batch))]
    times: dict[str, list[float]] = {"plain": [], "step": []}
    for number in range(7):
        for side, run in sides[:: 1 if number % 2 else -1]:
            began = time.perf_counter()
            for _ in range(count):
                run()
            finish_work(framework, on_gpu)
            times[side].append((time.perf_counter() - began) / count)
    return {side: statistics.median(seconds[1:]) for side, seconds in times.items()}


if __name__ == "__main__":
    which, is_gpu = sys.argv[1], sys.argv[2] == "gpu"
    cases = ON_A_GPU if is_gpu else ON_A_CPU
    predictions = [{"case": case, **prediction(which, is_gpu, *case)} for case in cases]
    report(predictions=predictions, **step_seconds(which, is_gpu))
