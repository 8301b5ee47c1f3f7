"""Ops that choose among other ops."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from typing import Any

from headrace.core.context import current
from headrace.core.keys import Draws
from headrace.vision.ops import arguments
from headrace.vision.ops.basic import Op
from headrace.vision.render.recipe import Recipe


class _Choice(Op):
    is_random = True

    def __init__(self, *branches: Any) -> None:
        self._branches = [list(each) if isinstance(each, (list, tuple)) else [each] for each in branches]
        self.inner = [op for branch in self._branches for op in branch]
        for op in self.inner:
            if not isinstance(op, Op) or op.is_final:
                raise TypeError(
                    f"{type(self).__name__} takes ops that work on an image before Normalize, not {op!r}. "
                    "A function of your own can draw from hr.rng() itself."
                )
        self.partners = max(map(partners_of, self._branches), default=0)

    def _take(self, branch: int, recipe: Recipe, draws: Draws) -> None:
        for op in self._branches[branch]:
            recipe.note("{}", type(op).__name__)
            op.plan(recipe, draws)


class Maybe(_Choice):
    """All of these ops with probability `p`, and otherwise none."""

    def __init__(self, p: float, *ops: Op) -> None:
        super().__init__(ops)
        self._p = arguments.probability(p)

    def plan(self, recipe: Recipe, draws: Draws) -> None:
        if draws.uniform() < self._p:
            self._take(0, recipe, draws)


class OneOf(_Choice):
    """One of these, each an op or a list of ops, with equal chances."""

    def __init__(self, first: Op | Sequence[Op], *others: Op | Sequence[Op]) -> None:
        super().__init__(first, *others)

    def plan(self, recipe: Recipe, draws: Draws) -> None:
        self._take(draws.below(len(self._branches)), recipe, draws)


class During(_Choice):
    """These ops in those epochs only, such as `range(290)`."""

    def __init__(self, epochs: Container[int], *ops: Op) -> None:
        super().__init__(ops)
        if not isinstance(epochs, Container) or isinstance(epochs, str):
            raise TypeError(f"During takes the epochs first, such as range(290), not {epochs!r}")
        self._epochs = epochs

    def plan(self, recipe: Recipe, draws: Draws) -> None:
        if current().epoch in self._epochs:
            self._take(0, recipe, draws)


def partners_of(ops: Sequence[Op]) -> int:
    """Each partner goes through the ops before it, and may need partners there."""
    return math.prod(op.partners + 1 for op in ops) - 1
