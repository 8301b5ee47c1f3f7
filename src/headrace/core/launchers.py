"""What launchers say about the ranks on this machine. It imports no framework."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path

# Of torchrun and paddle.distributed.launch.
_COUNTS = "LOCAL_WORLD_SIZE", "PADDLE_LOCAL_SIZE"
# Of Open MPI, of MPICH and Intel's, and of MVAPICH.
_MPI_COUNTS = "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "MV2_COMM_WORLD_LOCAL_SIZE"
_NUMBERS = "LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"
# Where no GPU can be counted, a machine is taken to have no more ranks than this.
_USUAL_RANKS = 8
_LOOPBACK = "127.", "localhost", "::1"


def local_ranks(root: Path = Path("/")) -> int:
    """How many share this machine. Launchers nest, as when srun starts one torchrun on each node."""
    stated = max(*map(_number, _COUNTS), _of_mpirun(), _of_srun(), _of_paddle_spawn())
    if "TORCHELASTIC_RUN_ID" in os.environ:  # each task may have started a torchrun of its own
        stated = max(stated, _number("LOCAL_WORLD_SIZE") * max(_of_mpirun(), _of_srun()))
    # Lightning, say, may have started its own ranks in the only task of a step.
    return max(stated if stated > 1 else _inferred(root), stated or _number("SLURM_NTASKS_PER_NODE"), 1)


def local_rank() -> int | None:
    return next((int(text) for name in _NUMBERS if (text := os.environ.get(name, "")).isdecimal()), None)


def may_bind_cores() -> bool:
    """Whether the ranks were started by srun or mpirun, which can give each its own cores."""
    return max(_of_srun(), _of_mpirun()) > 1


def slurms_cores() -> int:
    """Those that all the ranks on this node have together, or 0 outside Slurm."""
    return _number("SLURM_CPUS_ON_NODE")


def torch_group() -> tuple[int, int] | None:
    """The rank and the world size, once there is a default process group."""
    torch = sys.modules.get("torch.distributed")
    if torch and torch.is_available() and torch.is_initialized():
        return torch.get_rank(), torch.get_world_size()
    return None


def _of_mpirun() -> int:
    return max(map(_number, _MPI_COUNTS))


def _of_srun() -> int:
    """A list such as 8(x2),4 has a count for each node. The job's own list is set without srun too."""
    node = _number("SLURM_NODEID")
    for count, times in re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")):
        if (node := node - int(times or 1)) < 0:
            return int(count)
    return 0


def _of_paddle_spawn() -> int:
    own = os.environ.get("PADDLE_CURRENT_ENDPOINT", "").rpartition(":")[0]
    endpoints = os.environ.get("PADDLE_TRAINER_ENDPOINTS", "").split(",")
    return sum(endpoint.rpartition(":")[0] == own for endpoint in endpoints) if own else 0


def _inferred(root: Path) -> int:
    """Lightning and torch's `spawn` give only the world size."""
    world_size = group[1] if (group := torch_group()) else _number("WORLD_SIZE")
    if any(map(_number, _COUNTS)) or (_of_srun() and _number("SLURM_NTASKS") == world_size):
        return 0
    # No other machine could reach such an address.
    if not ("LOCAL_RANK" in os.environ or os.environ.get("MASTER_ADDR", "").startswith(_LOOPBACK)):
        return 0
    gpus = len(list(root.glob("dev/nvidia[0-9]*")))
    return min(world_size, max(gpus or _USUAL_RANKS, _number("LOCAL_RANK") + 1))


def _number(name: str) -> int:
    return int(text) if (text := os.environ.get(name, "")).isdecimal() else 0
