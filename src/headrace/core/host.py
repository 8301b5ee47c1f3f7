"""What this process may use of the machine: memory and cores, under cgroups and among local ranks."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

from headrace.core.sizes import parse_size

_LOCAL_RANK_COUNTS = (
    "LOCAL_WORLD_SIZE",
    "PADDLE_LOCAL_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "SLURM_NTASKS_PER_NODE",
)
# More threads than this only queue for the GIL.
_MOST_DEFAULT_WORKERS = 16


def default_budget(root: Path = Path("/")) -> int:
    """HEADRACE_MEMORY, or this rank's share of a quarter of the memory."""
    if setting := os.environ.get("HEADRACE_MEMORY"):
        return parse_size(setting, "HEADRACE_MEMORY")
    limits = [psutil.virtual_memory().total]
    for folder in _cgroup_folders(root, "memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limits += _numbers(folder / name)
    return min(limits) // 4 // _local_ranks()


def default_workers(root: Path = Path("/")) -> int:
    """This rank's share of the cores."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder in _cgroup_folders(root, "cpu"):
        version_1 = _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us")
        for quota in (_numbers(folder / "cpu.max"), version_1):
            if len(quota) == 2:
                cores = min(cores, math.ceil(quota[0] / quota[1]))
    return max(1, min(cores // _local_ranks(), _MOST_DEFAULT_WORKERS))


def _local_ranks() -> int:
    for name in _LOCAL_RANK_COUNTS:
        if (count := os.environ.get(name, "")).isdecimal():
            return max(1, int(count))
    return 1


def _cgroup_folders(root: Path, controller: str) -> Iterator[Path]:
    """This process's cgroup and its ancestors, any of which may set a limit."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        mount = root / "sys/fs/cgroup" / (controller if controllers else "")
        own = Path(path.lstrip("/"))
        yield from (mount / part for part in (own, *own.parents))


def _numbers(file: Path) -> list[int]:
    """The positive numbers in a file; "max" and -1 mean no limit."""
    return [int(word) for word in _read(file).split() if word.isdecimal() and int(word)]


def _read(file: Path) -> str:
    try:
        return file.read_text()
    except OSError:
        return ""
