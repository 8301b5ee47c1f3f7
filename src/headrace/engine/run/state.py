"""The saved form of a loader's place."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from headrace.core.errors import whole_number
from headrace.plan.laps import EpochPart

VERSION = 1
# Ends the signature of a stream that has `steps=`.
WITH_STEPS = ".steps()"


class Place(NamedTuple):
    epoch: int
    # Samples delivered, by all ranks. For reordered batches: batches. For a stream: one rank's steps.
    position: int = 0
    failures: int = 0


def encode(place: Place, seed: int, signature: str, parts: Sequence[EpochPart] = ()) -> dict[str, Any]:
    state = {"version": VERSION, "seed": seed, **place._asdict(), "order": _digest(signature)}
    return state | {"stints": [list(part) for part in parts]} if parts else state


def parts_in(state: Mapping[str, Any]) -> tuple[EpochPart, ...]:
    """Only the state of a stream with `steps=` has any."""
    try:
        stints = tuple(
            EpochPart(*(whole_number("a stint", n) for n in stint)) for stint in state.get("stints", ())
        )
        if all(stint.world_size and stint.done <= stint.steps for stint in stints):
            return stints
    except (TypeError, ValueError):
        pass
    raise ValueError(f"the state is damaged: its stints are {state['stints']!r}")


def check_version(state: Mapping[str, Any], version: int, fields: tuple[str, ...]) -> None:
    if not isinstance(state, Mapping) or "version" not in state:
        raise ValueError("this is not a headrace state: pass what loader.state_dict() returned")
    if state["version"] != version:
        raise ValueError(
            f"the state has version {state['version']!r}, but this headrace reads {version}: upgrade it"
        )
    if missing := [name for name in fields if name not in state]:
        raise ValueError(
            f"the state is damaged, or from another kind of loader: it lacks {', '.join(missing)}"
        )


def decode(state: Mapping[str, Any], signature: str, length: int | None) -> tuple[Place, int]:
    """The place and the seed."""
    check_version(state, VERSION, ("seed", "order", *Place._fields))
    if state["order"] != _digest(signature):
        how = {
            _digest(signature + WITH_STEPS): "with steps=, which this loader lacks",
            _digest(signature.removesuffix(WITH_STEPS)): "without steps=, which this loader has",
        }.get(str(state["order"]), "from a pipeline with another length or order")
        raise ValueError(
            f"the state was saved {how}, so resuming would repeat or skip samples. "
            f"To start its epoch again on this one, call loader.set_epoch({state['epoch']})."
        )
    place = Place(*(whole_number(f"the state's {name}", state[name]) for name in Place._fields))
    if length is not None and place.position > length:
        raise ValueError(f"the state is damaged: position {place.position} is past the end, {length}")
    return place, whole_number("the state's seed", state["seed"])


def _digest(signature: str) -> str:
    return hashlib.sha256(signature.encode()).hexdigest()[:16]
