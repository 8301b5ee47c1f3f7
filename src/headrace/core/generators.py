"""Notices when a stage draws from a global random generator, which breaks determinism."""

from __future__ import annotations

import random
import sys


def snapshot() -> dict[str, object]:
    states: dict[str, object] = {"random": random.getstate()}
    # Another thread may be in the middle of importing a module.
    if numpy_state := getattr(sys.modules.get("numpy.random"), "get_state", None):
        state = numpy_state(legacy=False)["state"]
        states["np.random"] = [getattr(part, "tobytes", part.__repr__)() for part in state.values()]
    if get_state := getattr(sys.modules.get("torch"), "get_rng_state", None):
        states["torch"] = get_state().numpy().tobytes()
    return states


def complaint(before: dict[str, object]) -> str | None:
    """Call this after a wait during which the training loop itself cannot have drawn."""
    after = snapshot()
    if moved := [name for name, state in before.items() if after.get(name) != state]:
        return (
            f"a function in this pipeline seems to draw from the global generator of {' and '.join(moved)}. "
            "Threads take turns at it, so batches will differ between runs. Draw from hr.rng() instead."
        )
    return None
