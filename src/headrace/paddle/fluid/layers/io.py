"""`py_reader`. Its variables are ordinary fed ones, and `Executor.run` feeds them from the engine."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

import numpy as np
import paddle

from headrace.dropin.readers import Mapped, Reader
from headrace.ops.errors import counted
from headrace.paddle.fluid.compiler import program_of
from headrace.paddle.fluid.core import EOFException
from headrace.paddle.fluid.data_feeder import DataFeeder
from headrace.paddle.fluid.layers.network import data
from headrace.paddle.fluid.mode import static
from headrace.paddle.fluid.names import refuse_others

__all__ = ["data", "double_buffer", "py_reader", "read_file"]

# By the name of its first variable, which is all that a clone of the program keeps of it.
_readers: dict[str, _PyReader] = {}
_numbers = itertools.count()


class _PyReader:
    def __init__(self, variables: list[Any], capacity: int) -> None:
        self.variables = variables
        self._capacity = capacity
        self._source: Reader | None = None
        self._batches: Generator[Any] | None = None

    def decorate_paddle_reader(self, reader: Reader, places: Any = None) -> None:
        """`reader` yields lists of samples."""
        feeder = DataFeeder(self.variables, paddle.CPUPlace())
        self._decorate(reader, lambda samples: list(feeder.feed(samples).values()))

    def decorate_tensor_provider(self, reader: Reader, places: Any = None) -> None:
        """`reader` yields an array for each variable."""
        self._decorate(reader, list)

    decorate_sample_list_generator = decorate_paddle_reader
    decorate_batch_generator = decorate_tensor_provider

    def _decorate(self, reader: Reader, fields_of: Callable[[Any], list[Any]]) -> None:
        def source() -> Iterator[list[Any]]:
            for fields in map(fields_of, reader()):
                if len(fields) != len(self.variables):
                    raise ValueError(
                        f"a batch has {counted(len(fields), 'field')}, "
                        f"but py_reader was given {counted(len(self.variables), 'shape')}"
                    )
                yield [np.array(field) for field in fields]

        self._source = Mapped(None, source, 1, self._capacity)

    def start(self) -> None:
        if self._source is None:
            raise RuntimeError("this py_reader has nothing to read. Call decorate_paddle_reader first.")
        self.reset()
        self._batches = (batch for batch in self._source())

    def reset(self) -> None:
        if self._batches is not None:
            self._batches.close()
        self._batches = None

    def next_feed(self) -> dict[str, Any]:
        if self._batches is None:
            raise RuntimeError("the program reads from a py_reader that is not started. Call its start().")
        if (batch := next(self._batches, None)) is None:
            raise EOFException("the py_reader has no more batches. Call its reset(), then start().")
        return {variable.name: field for variable, field in zip(self.variables, batch, strict=True)}


@static
def py_reader(
    capacity: int,
    shapes: Sequence[Sequence[int]],
    dtypes: Sequence[Any],
    lod_levels: Sequence[int] | None = None,
    name: str | None = None,
    use_double_buffer: bool = True,
) -> _PyReader:
    """At most `capacity` batches are read ahead, and fewer if the memory budget has no room for them."""
    prefix = f"{name or 'py_reader'}_{next(_numbers)}"
    fields = zip(shapes, dtypes, lod_levels or [0] * len(shapes), strict=True)
    variables = [
        data(f"{prefix}.field_{number}", shape, False, dtype, level)
        for number, (shape, dtype, level) in enumerate(fields)
    ]
    reader = _readers[variables[0].name] = _PyReader(variables, capacity)
    return reader


def read_file(reader: _PyReader) -> Any:
    return reader.variables[0] if len(reader.variables) == 1 else list(reader.variables)


def double_buffer(reader: _PyReader, place: Any = None, name: str | None = None) -> _PyReader:
    """The reader already reads ahead."""
    return reader


def with_next_batches(program: Any, feed: Any) -> Any:
    """`feed`, and a batch from each reader of the program for which it has nothing."""
    if not _readers or not isinstance(program := program_of(program), paddle.base.framework.Program):
        return feed
    for name, reader in _readers.items():
        if program.global_block().has_var(name) and name not in (feed or ()):
            feed = {**reader.next_feed(), **(feed or {})}
    return feed


refuse_others(__name__)
