"""Comparisons, and the `Switch` with which programs wrote schedules of their own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from paddle.static.nn.control_flow import ConditionalBlock

from headrace.paddle.fluid.layers.operators import append, constant
from headrace.paddle.fluid.mode import static
from headrace.paddle.fluid.names import refuse_others

__all__ = [
    "Switch",
    "equal",
    "greater_equal",
    "greater_than",
    "increment",
    "less_equal",
    "less_than",
    "logical_and",
    "logical_not",
    "logical_or",
    "not_equal",
]


class Switch:
    """Runs the first case whose condition holds. Today's class no longer works in the old IR."""

    def __init__(self, name: str | None = None) -> None:
        self._none_yet: Any = None

    def __enter__(self) -> Switch:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def case(self, condition: Any) -> Any:
        fails = logical_not(condition)
        if self._none_yet is not None:
            condition, fails = logical_and(self._none_yet, condition), logical_and(self._none_yet, fails)
        self._none_yet = fails
        return ConditionalBlock([condition], is_scalar_condition=True).block()

    def default(self) -> Any:
        if self._none_yet is None:
            raise ValueError("a Switch needs a case before its default")
        return ConditionalBlock([self._none_yet], is_scalar_condition=True).block()


def _comparison(kind: str) -> Callable[..., Any]:
    def layer(x: Any, y: Any, cond: Any = None) -> Any:
        return constant(append(kind, {"X": x, "Y": y}, dtype="bool", out=cond))

    layer.__name__ = layer.__qualname__ = kind
    return static(layer)


equal = _comparison("equal")
greater_equal = _comparison("greater_equal")
greater_than = _comparison("greater_than")
less_equal = _comparison("less_equal")
not_equal = _comparison("not_equal")


@static
def less_than(x: Any, y: Any, force_cpu: bool | None = None, cond: Any = None) -> Any:
    return constant(append("less_than", {"X": x, "Y": y}, dtype="bool", out=cond, force_cpu=bool(force_cpu)))


@static
def logical_and(x: Any, y: Any, out: Any = None, name: str | None = None) -> Any:
    return constant(append("logical_and", {"X": x, "Y": y}, name, out=out))


@static
def logical_or(x: Any, y: Any, out: Any = None, name: str | None = None) -> Any:
    return constant(append("logical_or", {"X": x, "Y": y}, name, out=out))


@static
def logical_not(x: Any, out: Any = None, name: str | None = None) -> Any:
    return constant(append("logical_not", {"X": x}, name, out=out))


@static
def increment(x: Any, value: float = 1.0, in_place: bool = True) -> Any:
    return append("increment", {"X": x}, out=x if in_place else None, step=float(value))


refuse_others(__name__)
