"""What this process may use of the machine: memory and cores, under cgroups and among local ranks."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

from headrace.core import launchers
from headrace.core.sizes import parse_size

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
    return min(limits) // 4 // launchers.local_ranks(root)


def default_workers(root: Path = Path("/")) -> int:
    """This rank's share of the cores."""
    own = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cores = max(own, _cores_of_all_ranks(root))
    for folder in _cgroup_folders(root, "cpu"):
        version_1 = _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us")
        for quota in (_numbers(folder / "cpu.max"), version_1):
            if len(quota) == 2:
                cores = min(cores, math.ceil(quota[0] / quota[1]))
    return max(1, min(own, cores // launchers.local_ranks(root), _MOST_DEFAULT_WORKERS))


def _cores_of_all_ranks(root: Path) -> int:
    """A rank that is bound to cores of its own has its share already, which must not be divided again."""
    if not launchers.may_bind_cores():
        with contextlib.suppress(AttributeError, OSError):
            return len(os.sched_getaffinity(os.getppid()))  # the launcher's
        return 0
    names = "cpuset.cpus.effective", "cpuset.effective_cpus"
    sets = (_read(folder / name) for folder in _cgroup_folders(root, "cpuset") for name in names)
    return launchers.slurms_cores() or next(filter(None, map(_count_in, sets)), os.cpu_count() or 1)


def _count_in(ranges: str) -> int:
    """Of a list such as 0-7,16."""
    ends = [part.split("-") for part in ranges.strip().split(",") if part]
    return sum(int(pair[-1]) - int(pair[0]) + 1 for pair in ends)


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
