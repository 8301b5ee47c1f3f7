"""The memory that a kernel takes and gives back within one call, which no tensor shows."""

from __future__ import annotations

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import torch
from torch._C._profiler import ProfilerConfig, ProfilerState, _ExperimentalConfig


def with_scratch(call: Callable[[], Any]) -> tuple[Any, int]:
    """The call's result, and the most that it held beyond that. Under the user's own profiler it is 0."""
    if torch.autograd._profiler_enabled():
        return call(), 0
    # The older profiler follows one thread, starts at once and prints nothing.
    memory_only = ProfilerConfig(ProfilerState.CPU, False, True, False, False, False, _ExperimentalConfig())
    torch.autograd._enable_profiler_legacy(memory_only)
    try:
        result = call()
    finally:
        threads = torch.autograd._disable_profiler_legacy()
    changes = [event.cpu_memory_usage() + event.cuda_memory_usage() for events in threads for event in events]
    levels = [0, *accumulate(changes)]
    return result, max(levels) - levels[-1]
