"""Memory over the course of a step."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Kind(enum.IntEnum):
    """What memory is for. Each is a column of a timeline."""

    PARAMETERS = 0
    OPTIMIZER = 1
    GRADIENTS = 2
    ACTIVATIONS = 3
    TEMPORARIES = 4


FORWARD, BACKWARD, UPDATE, EVALUATION = "forward", "backward", "update", "evaluation"
# What stands for a layer's name where there is none.
BATCH, OUTSIDE_LAYERS = "(the batch)", "(outside any layer)"


class Moment(NamedTuple):
    phase: str
    layer: str


@dataclass(frozen=True, eq=False)
class Timeline:
    moments: Sequence[Moment]
    levels: NDArray[np.int64]  # bytes: a row for each moment, a column for each kind
    layers: Mapping[str, int]
    notes: tuple[str, ...] = ()

    @property
    def totals(self) -> NDArray[np.int64]:
        return np.asarray(self.levels.sum(axis=1))

    @property
    def peak(self) -> int:
        return int(self.totals.max())

    @property
    def peak_index(self) -> int:
        return int(self.totals.argmax())

    def peak_in(self, *phases: str) -> int:
        return int(self.totals[[moment.phase in phases for moment in self.moments]].max(initial=0))

    def accumulating(self, rest_of_batch: int) -> Timeline:
        """As one micro-batch of several: the gradients so far, and the other samples, are there too."""
        levels = self.levels.copy()
        levels[:, Kind.GRADIENTS] = levels[:, Kind.GRADIENTS].max()
        levels[:, Kind.ACTIVATIONS] += rest_of_batch
        return replace(self, levels=levels)

    def beside(self, kind: Kind, size: int) -> Timeline:
        """With more memory that is there throughout."""
        levels = self.levels.copy()
        levels[:, kind] += size
        return replace(self, levels=levels)

    def within(self, training: Timeline) -> Timeline:
        """As an evaluation during training, beside all that training keeps from one step to the next."""
        lasting = [Kind.PARAMETERS, Kind.OPTIMIZER, Kind.GRADIENTS]
        levels = self.levels.copy()
        levels[:, lasting] = np.maximum(levels[:, lasting], training.levels[0, lasting])
        return replace(self, levels=levels)

    def then(self, other: Timeline) -> Timeline:
        return Timeline(
            [*self.moments, *other.moments],
            np.concatenate([self.levels, other.levels]),
            max(self, other, key=lambda timeline: timeline.peak).layers,
            tuple(dict.fromkeys(self.notes + other.notes)),
        )


def extrapolate(known: Mapping[int, Timeline], size: int) -> Timeline:
    """The timeline at a batch size, on straight lines through those at two other sizes."""
    (first_size, first), (second_size, second) = known.items()
    share = (size - first_size) / (second_size - first_size)
    if first.moments == second.moments:
        moments, start, end = first.moments, first.levels, second.levels
    else:  # the data chose other operations
        ours, theirs = _highest_levels(first), _highest_levels(second)
        moments = [moment for moment in ours if moment in theirs]
        start, end = (np.array([levels[moment] for moment in moments]) for levels in (ours, theirs))
    layers = {
        name: max(0, round(held + share * (second.layers.get(name, held) - held)))
        for name, held in first.layers.items()
    }
    levels = np.rint(start + share * (end - start)).clip(0).astype(np.int64)
    return Timeline(moments, levels, layers, second.notes)


def _highest_levels(timeline: Timeline) -> dict[Moment, NDArray[np.int64]]:
    highest: dict[Moment, NDArray[np.int64]] = {}
    for moment, level in zip(timeline.moments, timeline.levels, strict=True):
        if moment not in highest or level.sum() > highest[moment].sum():
            highest[moment] = level
    return highest
