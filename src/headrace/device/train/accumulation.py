"""The gradients of the batches since the last update."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from headrace.device.backend import Runtime


@dataclass(frozen=True)
class Accumulated:
    """Their weighted mean, kept apart from the parameters, where a failed backward pass would spoil it."""

    batches: int = 0
    weight: float = 0.0
    gradients: list[tuple[Any, Any]] = field(default_factory=list)

    def mix_into(self, runtime: Runtime, weight: float) -> float:
        """Turns the parameters' gradients, of `weight`, into all the batches'. Returns the total weight."""
        total = self.weight + weight
        if self.weight:
            runtime.scale_gradients(weight / total)
            for parameter, gradient in self.gradients:
                runtime.add_gradient(parameter, gradient, self.weight / total)
        return total
