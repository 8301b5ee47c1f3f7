"""The counters behind names such as `fc_0.w_0`.

In 1.x the process had one set, and `guard` swapped it: so programs shared weights, or kept them apart.
Today each program has its own, which `guard` does not reach.
"""

from __future__ import annotations

from typing import Any

from paddle.base import unique_name
from paddle.base.framework import Program
from paddle.utils.unique_name import generate, guard, switch

from headrace.paddle.fluid.names import refuse_others

__all__ = ["generate", "guard", "switch"]


class _Names:
    def __init__(self, program: Any) -> None:
        self._program = program
        self._counters = unique_name.generator  # not looked up later: Paddle passes this object to `guard`

    def generate(self, key: str) -> str:
        return self.generate_with_ignorable_key(key) if key == "tmp" else str(self._counters(key))

    def generate_with_ignorable_key(self, key: str) -> str:
        """A temporary's name. After a guard the counters repeat, and only parameters are to be shared."""
        while True:
            name = str(self._counters(key))
            if not any(block.has_var(name) for block in self._program.blocks):
                return name

    __call__ = generate

    def clone(self) -> _Names:
        return self


def share_counters() -> None:
    if not hasattr(Program, "_name_generator"):
        Program._name_generator = property(_Names, lambda program, own: None)


refuse_others(__name__)
