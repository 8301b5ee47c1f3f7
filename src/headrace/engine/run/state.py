"""The saved form of a loader's place."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from headrace.core.errors import whole_number
from headrace.plan.laps import EpochPart
from headrace.plan.marks import KeyedMark

# Version 1 has no marks, and its shards are shuffled in a sliding window.
VERSION = 2
# Ends the signature of a stream whose steps are known.
WITH_STEPS = ".steps()"


class Place(NamedTuple):
    epoch: int
    # Samples delivered, by all ranks. For reordered batches: batches. For a stream: one rank's steps.
    position: int = 0
    failures: int = 0


class Start(NamedTuple):
    """A place, and what a stream needs besides to go on from it."""

    place: Place
    parts: tuple[EpochPart, ...] = ()
    marks: tuple[KeyedMark, ...] = ()


def encode(start: Start, seed: int, signature: str, version: int) -> dict[str, Any]:
    state = {"version": version, "seed": seed, **start.place._asdict(), "order": _digest(signature)}
    if start.parts:
        state["stints"] = [list(part) for part in start.parts]
    if start.marks:
        state["marks"] = [[list(key), list(mark)] for key, mark in start.marks]
    return state


def _marks_in(state: Mapping[str, Any]) -> list[KeyedMark]:
    try:
        return [
            (tuple(key), tuple(whole_number("a mark", n) for n in (count, first, *others)))
            for key, (count, first, *others) in state.get("marks", ())
        ]
    except (TypeError, ValueError):
        raise ValueError(f"the state is damaged: its marks are {state['marks']!r}") from None


def _parts_in(state: Mapping[str, Any]) -> tuple[EpochPart, ...]:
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
    if state["version"] not in range(1, version + 1):
        raise ValueError(
            f"the state has version {state['version']!r}, but this headrace reads up to {version}: upgrade it"
        )
    if missing := [name for name in fields if name not in state]:
        raise ValueError(
            f"the state is damaged, or from another kind of loader: it lacks {', '.join(missing)}"
        )


def decode(saved: Any, signature: str, length: int | None) -> tuple[Start, int, int]:
    """With the seed and the version. `saved` is a state, or a list of the ranks' states after one step."""
    states = saved if isinstance(saved, (list, tuple)) and saved else [saved]
    first, *others = (_decode(state, signature, length) for state in states)
    for (place, parts, _), *rest in others:
        if (place[:2], parts, *rest) != (first[0].place[:2], first[0].parts, *first[1:]):
            raise ValueError("these states were not saved after the same step of one run: pass just one")
    marks = dict.fromkeys(mark for start, _, _ in (first, *others) for mark in start.marks)
    return first[0]._replace(marks=tuple(marks)), *first[1:]


def _decode(state: Mapping[str, Any], signature: str, length: int | None) -> tuple[Start, int, int]:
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
    start = Start(place, _parts_in(state), tuple(_marks_in(state)))
    return start, whole_number("the state's seed", state["seed"]), int(state["version"])


def _digest(signature: str) -> str:
    return hashlib.sha256(signature.encode()).hexdigest()[:16]
