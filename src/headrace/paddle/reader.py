"""`paddle.reader`'s decorators. Their sizes are upper limits, under the budget that the process shares."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

# These hold no samples, so Paddle's own serve.
from paddle.reader import ComposeNotAligned, chain, compose, firstn

from headrace.core.errors import plain_hint
from headrace.dropin.readers import Cached, InProcesses, Mapped, Reader, Shuffled
from headrace.dropin.swallowed import showing_swallowed
from headrace.plan.stages import function_name

__all__ = [
    "ComposeNotAligned",
    "buffered",
    "cache",
    "chain",
    "compose",
    "firstn",
    "map_readers",
    "multiprocess_reader",
    "shuffle",
    "xmap_readers",
]


def xmap_readers(
    mapper: Callable[[Any], Any], reader: Reader, process_num: int, buffer_size: int, order: bool = False
) -> Reader:
    """Map in `process_num` threads, at most `buffer_size` samples ahead. The order is always kept."""
    return Mapped(showing_swallowed(mapper), reader, process_num, buffer_size)


def buffered(reader: Reader, size: int) -> Reader:
    """Read in the background, at most `size` samples ahead."""
    return Mapped(None, reader, 1, size)


def shuffle(reader: Reader, buf_size: int) -> Reader:
    """Draw each sample from a window of `buf_size`. What does not fit in memory waits on disk."""
    if isinstance(reader, Mapped):  # the records before the map are far lighter than its results
        return reader.over(shuffle(reader.source, buf_size))
    return Shuffled(reader, buf_size)


def cache(reader: Reader) -> Reader:
    """Read everything now, and keep it: on disk, as far as it does not fit in memory."""
    return Cached(reader)


def map_readers(func: Callable[..., Any], *readers: Reader) -> Reader:
    """Call `func` with one sample from each reader."""
    watched = showing_swallowed(func)

    def mapped() -> Iterator[Any]:
        for number, samples in enumerate(zip(*(reader() for reader in readers), strict=False)):
            if (result := watched(*samples)) is None:
                inputs = "".join(map(plain_hint, samples))
                raise TypeError(f"{function_name(func)} returned None for item {number}{inputs}")
            yield result

    return mapped


def multiprocess_reader(readers: Sequence[Reader], use_pipe: bool = True, queue_size: int = 1000) -> Reader:
    """Run each reader in a forked process of its own, and take from them in turn."""
    if not isinstance(readers, (list, tuple)) or not readers:
        raise ValueError("readers must be a list or tuple of at least one reader")
    return InProcesses(readers, queue_size)
