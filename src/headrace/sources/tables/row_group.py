"""The rows of one row group, read in pieces."""

from __future__ import annotations

import itertools
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

import pyarrow as pa

from headrace.core.errors import BudgetError, printable
from headrace.core.sizes import MiB
from headrace.io.ranges import ChunkReader, Span
from headrace.sources.tables.byte_strings import ByteStrings, can_read
from headrace.sources.tables.columns import is_binary, is_file, is_text
from headrace.sources.tables.files import TableFile, error_in
from headrace.sources.tables.pages import Damage
from headrace.sources.tables.through_arrow import PagedFile, rows_of

# Below this, Arrow reads a column of texts more quickly.
_LONG_TEXTS = 4 * MiB
# A value in Arrow and again as a Python object, at the least.
_VALUE_BYTES = 48


class _Leaf(NamedTuple):
    """A column as Parquet stores it: a struct's field is one."""

    path: tuple[str, ...]
    chunk: Any
    start: int
    stop: int
    # Set if it is read value by value: the definition level of a value that is there.
    depth: int | None
    is_text: bool


class RowGroup:
    def __init__(self, table: TableFile, parsed: Any, number: int, columns: Sequence[str]) -> None:
        self.table, self._metadata, self._number, self._columns = table, parsed.metadata, number, columns
        self.first_row = int(table.rows[:number].sum())
        self._leaves = list(_leaves_of(parsed, number, columns))
        self.size = sum(leaf.stop - leaf.start for leaf in self._leaves)
        self._stack = ExitStack()

    def open(self, room: int) -> None:
        """Remote bytes are on their way from here on, in that much memory."""
        self._file = self._stack.enter_context(closing(self.table.open()))
        self._spans = []
        for leaf in self._leaves:
            share = room if 2 * self.size <= room else room * (leaf.stop - leaf.start) // max(self.size, 1)
            self._spans.append(
                self._stack.enter_context(closing(Span(self._file, leaf.start, leaf.stop, share)))
            )

    def close(self) -> None:
        self._stack.close()

    def rows(self, wanted: range, room: int) -> Generator[dict[str, Any], None, None]:
        row = wanted.start
        try:
            for values in itertools.islice(self._rows_from(wanted.start, room), len(wanted)):
                yield values
                row += 1
            if row < wanted.stop:
                raise Damage("a column has fewer rows than the footer says")
        except BudgetError as error:
            name = printable(self.table.place_of(self.first_row + row))
            advice = "Or leave its column out with columns=, or write it with a smaller write_batch_size."
            raise BudgetError(
                f"{name} is in a page that does not fit: {error} {advice}", error.needed
            ) from None
        except (Damage, pa.ArrowException, UnicodeError, OSError) as error:
            # Arrow's own have no subclass and no number. The rest are the storage's.
            if isinstance(error, OSError) and (type(error) is not OSError or error.errno):
                raise
            where = f"at or after row {self.first_row + row}, in row group {self._number}"
            raise error_in(self.table.name, f"cannot be read {where}: {printable(error)}") from None

    def _rows_from(self, start: int, room: int) -> Iterator[dict[str, Any]]:
        count, leaves = int(self.table.rows[self._number]), list(zip(self._leaves, self._spans, strict=True))
        own = [(leaf, span) for leaf, span in leaves if leaf.depth is not None]
        others = [(leaf, span) for leaf, span in leaves if leaf.depth is None]
        room //= 2 if own and others else 1
        columns = []
        for leaf, span in own:
            reader, codec = ChunkReader(span, span.start), leaf.chunk.compression
            strings = ByteStrings(reader, span.stop, codec, leaf.depth or 0, count, room // len(own))
            columns.append(self._stack.enter_context(closing(strings.values(start))))
        rows: Iterator[dict[str, Any]] = ({} for _ in itertools.count())
        if others:
            file = self._stack.enter_context(
                PagedFile([span for _, span in others], self._file.size, room // 2)
            )
            chunks = [leaf.chunk for leaf, _ in others]
            size = sum(
                2 * chunk.total_uncompressed_size + _VALUE_BYTES * chunk.num_values for chunk in chunks
            )
            parted = {leaf.path[0] for leaf, _ in own}
            names = (".".join(leaf.path) if leaf.path[0] in parted else leaf.path[0] for leaf, _ in others)
            at_once = room // 4 * count // max(size, 1)
            rows = rows_of(file, self._metadata, self._number, list(dict.fromkeys(names)), start, at_once)
            self._stack.callback(rows.close)
        for row, *values in zip(rows, *columns, strict=False):
            for (leaf, _), data in zip(own, values, strict=True):
                if len(leaf.path) == 1:
                    row[leaf.path[0]] = data.decode() if leaf.is_text and data is not None else data
                elif (file_field := row[leaf.path[0]]) is not None:
                    row[leaf.path[0]] = {"bytes": data, "path": file_field["path"]}
            yield {column: row[column] for column in self._columns}


def _leaves_of(parsed: Any, number: int, columns: Sequence[str]) -> Iterator[_Leaf]:
    group, schema = parsed.metadata.row_group(number), parsed.schema_arrow
    for index, path in enumerate(map(tuple, parsed.reader.column_paths)):
        if path[0] not in columns:
            continue
        chunk, column, kind = group.column(index), parsed.schema.column(index), schema.field(path[0]).type
        kind = kind.field("bytes").type if is_file(kind) and path[1:] == ("bytes",) else kind
        is_long_text = len(path) == 1 and is_text(kind) and chunk.total_uncompressed_size > _LONG_TEXTS
        is_own = (is_binary(kind) or is_long_text) and can_read(column, chunk)
        start = chunk.data_page_offset
        if chunk.has_dictionary_page and 0 < chunk.dictionary_page_offset < start:
            start = chunk.dictionary_page_offset
        depth = column.max_definition_level if is_own else None
        yield _Leaf(path, chunk, start, start + chunk.total_compressed_size, depth, is_long_text)
