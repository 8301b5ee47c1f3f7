"""The random generators that a user's function may draw from: the global ones, and its own."""

from __future__ import annotations

import random
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from headrace.core.keys import derive


def _global_generators() -> dict[str, Any]:
    found = {"random": random._inst, "np.random": np.random.mtrand._rand}
    # Another thread may be in the middle of importing it.
    if generator := getattr(sys.modules.get("torch"), "default_generator", None):
        found["torch"] = generator
    return found


def _paddles_generator() -> Any:
    core = sys.modules.get("paddle.base.core")
    return core.default_cpu_generator() if hasattr(core, "default_cpu_generator") else None  # type: ignore[union-attr]


def is_private_generator(value: Any) -> bool:
    kind = type(value)
    is_generator = issubclass(kind, (random.Random, np.random.Generator, np.random.RandomState)) or (
        kind.__name__ == "Generator" and kind.__module__.startswith("torch")
    )
    return is_generator and kind is not random.SystemRandom and value not in _global_generators().values()


def reseed_global(key: int) -> None:
    for generator in _global_generators().values():
        _seed(generator, key)
    if paddles := _paddles_generator():
        paddles.manual_seed(key >> 1)


def reseed(generators: Sequence[Any], key: int) -> None:
    for number, generator in enumerate(generators):
        _seed(generator, derive(key, number))


def _seed(generator: Any, key: int) -> None:
    if isinstance(generator, random.Random):
        generator.seed(key)
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(key).state
    elif not isinstance(generator, np.random.RandomState):
        generator.manual_seed(key)
    elif isinstance(generator._bit_generator, np.random.MT19937):
        generator.seed(key & 0xFFFFFFFF)
    else:
        generator.set_state(dict(type(generator._bit_generator)(key).state))


def _state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


@contextmanager
def restored(private: Sequence[Any]) -> Iterator[None]:
    """Afterwards these and the global ones are as they were."""
    generators = filter(None, [*_global_generators().values(), _paddles_generator(), *private])
    states = [(generator, _state_of(generator)) for generator in generators]
    try:
        yield
    finally:
        for generator, state in states:
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = state
            else:
                (generator.setstate if isinstance(generator, random.Random) else generator.set_state)(state)


def snapshot(private: Sequence[Any] = ()) -> dict[object, object]:
    """Values that change with any draw."""
    named = [*_global_generators().items(), *enumerate(private)]
    return {name: _comparable(_state_of(generator)) for name, generator in named}


def _comparable(state: Any) -> object:
    if isinstance(state, dict):
        return list(map(_comparable, state.values()))
    state = state.numpy() if hasattr(state, "numpy") else state
    return state.tobytes() if isinstance(state, np.ndarray) else state


def complaint(before: dict[object, object]) -> str | None:
    """Call this after a wait during which the training loop itself cannot have drawn."""
    after = snapshot()
    if moved := [str(name) for name, state in before.items() if after.get(name) != state]:
        return (
            f"a function in this pipeline seems to draw from the global generator of {' and '.join(moved)}. "
            "Threads take turns at it, so batches will differ between runs. Draw from hr.rng() instead."
        )
    return None
