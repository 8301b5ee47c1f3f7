"""Looks at a source's records without running any map, for `.select` and `.bucket`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from numbers import Real
from typing import Any

from headrace.core.errors import add_note
from headrace.plan import nodes
from headrace.plan.schedule import Order, describe_record


def over_records(node: nodes.Node, fn: Callable[[Any], Any], verb: str) -> Iterator[Any]:
    """`fn` of each record, as its source gives it."""
    order = Order(node, nodes.EpochKey(), block=4096)
    for position in range(node.length):
        (route,), (index,) = order.span(position, position + 1)
        try:
            yield fn(route.origin.routes[0].stages[0].fn(index))
        except Exception as error:
            add_note(error, f"headrace: {verb} failed on {describe_record(route, index)}")
            raise


def length_reader(length: str | Callable[[Any], float], most: float) -> Callable[[Any], float]:
    if not isinstance(length, str) and not callable(length):
        raise TypeError(f".bucket() takes a field's name or a function of a record, not {length!r}")

    def measure(record: Any) -> float:
        if isinstance(length, str) and not (isinstance(record, Mapping) and length in record):
            has = f"have {list(record)}" if isinstance(record, Mapping) else "are no dicts"
            raise KeyError(f".bucket() reads {length!r} before any map runs, but the source's records {has}")
        value = record[length] if isinstance(length, str) else length(record)
        if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
            raise ValueError(f"a length must be a number, 0 or more, not {repr(value)[:80]}")
        if float(value) > most:
            raise ValueError(
                f"a sample of length {float(value):g} cannot stay under max_padded={most:g}. "
                "Raise it, or leave long samples out with .select()."
            )
        return float(value)

    return measure
