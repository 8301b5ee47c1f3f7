"""The allocators' own figures for a plain training loop on the CPU. Nothing here uses headrace."""

from __future__ import annotations

import gc
from collections.abc import Callable
from typing import Any

Job = tuple[Any, Any, Any, Any]


def plain_step(model: Any, loss_fn: Any, batch: Any, optimizer: Any) -> Any:
    loss = loss_fn(model, batch)
    loss.backward()
    optimizer.step()
    (optimizer.clear_grad if hasattr(optimizer, "clear_grad") else optimizer.zero_grad)()
    return loss


def peak(framework: str, build: Callable[[], Job], step: Callable[..., Any] = plain_step) -> int:
    """The most that is allocated during the second step, of all that was allocated since before `build`."""
    gc.collect()
    return (_paddle_peak if framework == "paddle" else _torch_peak)(build, step)


def _paddle_peak(build: Callable[[], Job], step: Callable[..., Any]) -> int:
    from paddle.base import core

    before = core.host_memory_stat_current_value("Allocated", 0)
    job = build()
    step(*job)
    core.host_memory_stat_reset_peak_value("Allocated", 0)
    step(*job)
    return int(core.host_memory_stat_peak_value("Allocated", 0) - before)


def _torch_peak(build: Callable[[], Job], step: Callable[..., Any]) -> int:
    from torch.profiler import ProfilerActivity, profile, record_function

    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        job = build()
        step(*job)
        with record_function("second step"):
            step(*job)
    events = profiler.profiler.kineto_results.events()
    began = next(event.start_ns() for event in events if event.name() == "second step")
    level = highest = 0
    for event in sorted((e for e in events if e.name() == "[memory]"), key=lambda event: event.start_ns()):
        level += event.nbytes()
        highest = max(highest, level) if event.start_ns() >= began else level
    return highest
