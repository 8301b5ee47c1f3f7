"""Reads columns with Arrow, which gets each page only once the budget has room for it."""

from __future__ import annotations

import bisect
import io
import itertools
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from headrace.core.context import current
from headrace.core.sizes import KiB
from headrace.io.ranges import LOCAL_CHUNK, ChunkReader, Span
from headrace.sources.tables.columns import is_list
from headrace.sources.tables.pages import DICTIONARY, Damage, exactly, next_page

_BUFFER = 16 * KiB
_MOST_ROWS = 1024


class PagedFile(io.RawIOBase):
    """The wanted columns of a row group, at their places in the file. Each is read from start to end."""

    def __init__(self, spans: Sequence[Span], size: int, room: int) -> None:
        self._spans = sorted(spans, key=lambda span: span.start)
        self._starts = [span.start for span in self._spans]
        self._readers: dict[int, ChunkReader] = {}
        self._size, self._room, self._place = size, room, 0
        # Arrow keeps a column's dictionary, and buffers as large as its largest page.
        self._needs: dict[tuple[int, bool], int] = {}
        self._held, self._context = ExitStack(), current()
        # Arrow would reword it.
        self.failure: BaseException | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._place = (0, self._place, self._size)[whence] + offset
        return self._place

    def read(self, size: int = -1) -> bytes:
        try:
            number = bisect.bisect(self._starts, self._place) - 1
            if number not in self._readers:
                self._readers[number] = ChunkReader(self._pages(number), self._starts[number])
            if self._readers[number].tell() != self._place:
                raise Damage("its columns overlap")
            data = self._readers[number].read(size)
        except BaseException as error:
            self.failure = error
            raise
        self._place += len(data)
        return data

    def close(self) -> None:
        self._readers.clear()
        self._held.close()

    def _pages(self, number: int) -> Iterator[bytes]:
        span = self._spans[number]
        reader = ChunkReader(span, span.start)
        while reader.tell() < span.stop:
            page = next_page(reader, span.stop)
            # Its bytes as they are read, as Arrow buffers them, unpacked and, for a dictionary, decoded.
            if page.kind == DICTIONARY:
                self._needs[number, True] = page.size
            self._make_room((number, False), 3 * page.stored_size + page.size)
            yield page.header
            for done in range(0, page.stored_size, LOCAL_CHUNK):
                yield exactly(reader, min(LOCAL_CHUNK, page.stored_size - done))

    def _make_room(self, use: tuple[int, bool], size: int) -> None:
        if size > self._needs.get(use, 0):
            self._needs[use] = size
            if (extra := sum(self._needs.values()) - self._room) > 0:
                self._held.close()
                self._held.enter_context(self._context.scratch(0, unseen=extra))


def rows_of(
    file: PagedFile, metadata: Any, group: int, columns: list[str], skip: int, at_once: int
) -> Generator[dict[str, Any], None, None]:
    """`columns` are paths, such as image.path."""
    try:
        reader = pq.ParquetFile(
            file, metadata=metadata, buffer_size=_BUFFER, pre_buffer=False, page_checksum_verification=True
        )
        for batch in reader.iter_batches(
            max(min(at_once, _MOST_ROWS), 1), [group], columns, use_threads=False
        ):
            if skip < len(batch):
                values = zip(*map(_in_python, batch.slice(skip).columns), strict=True)
                names = batch.schema.names
                yield from (dict(zip(names, row, strict=True)) for row in values)
            skip = max(skip - len(batch), 0)
    except Exception:
        if file.failure:
            raise file.failure from None
        raise


def _in_python(column: Any) -> list[Any]:
    """Lists of numbers become arrays, which keep their dtype and are far quicker to make and to batch."""
    kind = column.type.value_type if is_list(column.type) else pa.null()
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)):
        return list(column.to_pylist())
    if not column.null_count and not (flat := column.flatten()).null_count:
        numbers = flat.to_numpy(zero_copy_only=False)
        is_fixed = pa.types.is_fixed_size_list(column.type)
        offsets = [n * column.type.list_size for n in range(len(column) + 1)] if is_fixed else None
        offsets = offsets or column.offsets.to_numpy().tolist()
        return [numbers[a - offsets[0] : b - offsets[0]].copy() for a, b in itertools.pairwise(offsets)]
    return [
        row.as_py()
        if not row.is_valid or row.values.null_count
        else row.values.to_numpy(False, writable=True)
        for row in column
    ]
