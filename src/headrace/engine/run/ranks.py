"""Finds this process's rank and the world size, without importing or starting any framework."""

from __future__ import annotations

import os
import sys

from headrace.core import launchers
from headrace.core.errors import whole_number
from headrace.engine.streams.reader import enclosing_pass

# The rank, the world size, and a variable that shows that a launcher has set them.
_VARIABLES = (
    ("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM", "PADDLE_LOCAL_SIZE"),
    ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"),
)


def checked(rank: int | None, world_size: int | None) -> tuple[int, int] | None:
    """The user's choice, if they made one."""
    if rank is None and world_size is None:
        return None
    if rank is None and world_size == 1:
        return 0, 1
    if rank is None or world_size is None:
        raise ValueError("rank= and world_size= go together: pass both, or neither to have them found")
    rank, world_size = whole_number("rank", rank), whole_number("world_size", world_size, 1)
    if rank >= world_size:
        raise ValueError(f"rank={rank} is not among {world_size} ranks, which are numbered from 0")
    return rank, world_size


def detect() -> tuple[int, int]:
    if rank_pass := enclosing_pass():  # which may be another rank's, for padding or after a resume
        return rank_pass.rank, rank_pass.world_size
    if group := launchers.torch_group():
        return group
    jax = sys.modules.get("jax")
    # Old versions lack the function, as does one that another thread is still importing.
    if jax and getattr(getattr(jax, "distributed", None), "is_initialized", bool)():
        return jax.process_index(), jax.process_count()
    return _named_by(max(_VARIABLES, key=_standing))


def _standing(names: tuple[str, str, str]) -> tuple[bool, int]:
    """A cluster may set either pair for its nodes. A launcher's comes first, then the larger world."""
    rank, size = (os.environ.get(name, "") for name in names[:2])
    world_size = 1 if not (rank and size) else int(size) if size.isdecimal() else 2
    return world_size > 1 and names[2] in os.environ, world_size


def _named_by(names: tuple[str, str, str]) -> tuple[int, int]:
    rank, size = (os.environ.get(name, "") for name in names[:2])
    if not rank or size in ("", "1"):
        return 0, 1
    if not (rank.isdecimal() and size.isdecimal() and int(rank) < int(size)):
        raise ValueError(
            f"{names[0]}={rank!r} and {names[1]}={size!r} name no rank: pass rank= and world_size="
        )
    return int(rank), int(size)
