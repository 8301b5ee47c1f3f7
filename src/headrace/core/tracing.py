"""What the stages decided for each sample, in words, while `loader.trace` runs them in this thread."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from headrace.core.context import current

# By position, attempt and stage: each line's title and parts, and whether it is shown without any.
Trace = dict[tuple[int, int, int], list[tuple[str, list[str], bool]]]


class _Thread(threading.local):
    trace: Trace | None = None


_thread = _Thread()


def is_on() -> bool:
    return _thread.trace is not None


@contextmanager
def tracing() -> Iterator[Trace]:
    trace: Trace = defaultdict(list)
    outer, _thread.trace = _thread.trace, trace
    try:
        yield trace
    finally:
        _thread.trace = outer


def open_line(title: str, always: bool = False) -> list[str] | None:
    """A list to add the line's parts to, if anyone is tracing."""
    if _thread.trace is None:
        return None
    context, parts = current(), list[str]()
    _thread.trace[context.position, context.attempt, context.stage_number].append((title, parts, always))
    return parts
