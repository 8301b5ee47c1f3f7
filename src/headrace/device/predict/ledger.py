"""A record of when each tensor's memory is taken and given back."""

from __future__ import annotations

import sys
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from headrace.device.predict.timeline import BACKWARD, EVALUATION, FORWARD, Kind, Moment, Timeline

NEVER = sys.maxsize


@dataclass(eq=False)
class Block:
    """One allocation. It is there from moment `born` to moment `died`, both included."""

    size: int
    layer: str
    born: int = 0
    died: int = NEVER
    kind: Kind | None = None  # None leaves it to the lifetime
    last_forward_read: int = 0
    variable: str | None = None  # its name in a program that has names


@dataclass
class Ledger:
    moments: list[Moment] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def now(self) -> int:
        return len(self.moments) - 1

    @property
    def end_of_forward(self) -> int:
        """The last moment of the forward pass, or -1 in an evaluation."""
        return sum(moment.phase == FORWARD for moment in self.moments) - 1

    def advance(self, phase: str, layer: str) -> None:
        self.moments.append(Moment(phase, layer))

    def allocate(self, size: int) -> Block:
        self.blocks.append(Block(size, self.moments[-1].layer, self.now))
        return self.blocks[-1]

    def keep(self, size: int, layer: str, kind: Kind) -> Block:
        """Memory that is there throughout the step."""
        self.blocks.append(Block(size, layer, kind=kind))
        return self.blocks[-1]

    def kinds(self) -> list[Kind]:
        """Activations are what the forward pass leaves for the backward pass."""
        turn, kinds = self.end_of_forward, []
        for block in self.blocks:
            if block.kind is not None:
                kinds.append(block.kind)
            elif block.born <= turn < block.died or self.moments[block.born].phase == EVALUATION:
                kinds.append(Kind.ACTIVATIONS)
            else:
                kinds.append(Kind.TEMPORARIES)
        return kinds

    def timeline(self) -> Timeline:
        changes = np.zeros((len(self.moments) + 1, len(Kind)), np.int64)
        for block, kind in zip(self.blocks, self.kinds(), strict=True):
            changes[block.born, kind] += block.size
            changes[min(block.died, self.now) + 1, kind] -= block.size
        levels = changes.cumsum(axis=0)[:-1]
        trains = any(moment.phase == BACKWARD for moment in self.moments)
        fullest = self.end_of_forward if trains else int(levels.sum(axis=1).argmax())
        layers: Counter[str] = Counter()
        for block in self.blocks:
            if block.born <= fullest <= block.died or block.kind is Kind.GRADIENTS:
                layers[block.layer] += block.size
        return Timeline(self.moments, levels, layers, tuple(dict.fromkeys(self.notes)))
