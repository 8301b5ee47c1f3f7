"""The order of Parquet files' row groups, and each rank's part of their rows."""

from __future__ import annotations

import functools
import zlib
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from headrace.core.context import current
from headrace.core.errors import printable
from headrace.core.keys import derive
from headrace.core.sizes import MiB
from headrace.io import paths
from headrace.io.ranges import MOST_AHEAD
from headrace.io.urls import is_url
from headrace.plan.examples import MOST_EXAMPLES
from headrace.plan.laps import RankPass
from headrace.plan.marks import Skip, Trail
from headrace.plan.permutation import Indices, permute
from headrace.plan.share import Share
from headrace.plan.stream import Shards, StreamContext
from headrace.sources.folders import for_each
from headrace.sources.tables.columns import Agreement, Fields
from headrace.sources.tables.files import TableFile
from headrace.sources.tables.row_group import RowGroup

_ORDER_SALT = 0x9A27
_LOCAL_ROOM = 64 * MiB
_GROUPS_AHEAD = 16
# Of compressed footers, for those that are kept parsed.
_FOOTER_BYTES, _MOST_FOOTERS = MiB // 4, 16


@dataclass(frozen=True, eq=False)
class ParquetShards(Shards):
    files: tuple[TableFile, ...]
    fields: Fields
    # For each row group that has rows: its file, its number there, and its rows.
    groups: Indices
    is_shuffled: bool = False
    seed: int | None = None
    reads_ahead = True

    @classmethod
    def of(cls, names: Sequence[str], columns: Sequence[str] | None, media: str | None) -> ParquetShards:
        files, agreement = [], None
        for file, schema in for_each(
            lambda n: TableFile.read(names[n]), range(len(names)), any(map(is_url, names))
        ):
            files.append(file)
            if file.rows.any():  # an empty file's columns often have no types
                agreement = agreement or Agreement(file.name, schema, columns, media)
                agreement.check(file.name, schema)
        if agreement is None:
            others = f", nor have the {len(names) - 1} other files" * (len(names) > 1)
            raise ValueError(f"{printable(names[0])} has no rows{others}")
        groups = np.concatenate(
            [
                np.stack([np.full_like(f.rows, n), np.arange(len(f.rows)), f.rows], 1)
                for n, f in enumerate(files)
            ]
        )
        return cls(tuple(files), agreement.fields(), groups[groups[:, 2] > 0])

    @property
    def classes(self) -> tuple[str, ...]:
        return self.fields.classes

    def shuffled(self, seed: int | None) -> Shards:
        return self if self.is_shuffled else replace(self, is_shuffled=True, seed=seed)

    def signature(self) -> str:
        """By the files' own names, so that a state outlives a move."""
        names = ascii([paths.basename(file.name) for file in self.files]).encode()
        return f"parquet({zlib.crc32(names)},{zlib.crc32(self.groups.astype('<i8').tobytes())})"

    def length(self, rank: int, world_size: int) -> int:
        return len(self._rows_of(rank, world_size))

    def read(self, context: StreamContext, skip: Skip, trail: Trail | None) -> Iterator[dict[str, Any]]:
        own = self._rows_of(context.rank, context.world_size)
        wanted, skip.left = own[skip.left :], max(skip.left - len(own), 0)
        return self.records(wanted, self._order(current().seed, context.epoch))

    def describe(self, seed: int, epoch: int, own: RankPass, number: int) -> str:
        wanted = self._rows_of(own.rank, own.world_size)[number : number + 1]
        ((file, group, rows),) = _pieces(self._order(seed, epoch), wanted)
        return printable(self.files[file].place_of(int(self.files[file].rows[:group].sum()) + rows.start))

    def examples(self) -> Iterator[dict[str, Any]]:
        return self.records(self._rows_of(0, 1)[:MOST_EXAMPLES], room=4 * MiB)

    def records(
        self, wanted: range, order: Indices | None = None, room: int | None = None
    ) -> Generator[dict[str, Any], None, None]:
        """Those rows of the row groups laid end to end. By default the budget gives the room."""
        is_remote = any(is_url(file.name) for file in self.files)
        room = room or current().spare_bytes(MOST_AHEAD if is_remote else _LOCAL_ROOM)
        for_bytes = room // 2 if is_remote else min(room // 4, 4 * MiB)
        pieces = _pieces(self.groups if order is None else order, wanted)
        with closing(self._opened(pieces, for_bytes, is_remote)) as groups:
            for group, rows in groups:
                for number, row in enumerate(
                    group.rows(rows, room - for_bytes), group.first_row + rows.start
                ):
                    yield self.fields.record_of(row, group.table, number)

    def _opened(
        self, pieces: Iterator[tuple[int, int, range]], room: int, reads_ahead: bool
    ) -> Generator[tuple[RowGroup, range], None, None]:
        """Each is closed when the next is taken. Remote ones are opened early, as far as they have room."""
        kept = min(_FOOTER_BYTES // max(len(file.footer) for file in self.files), _MOST_FOOTERS)
        parsed = functools.lru_cache(max(kept, 1))(TableFile.parsed)
        each, opened = room // 2 if reads_ahead else room, deque[tuple[RowGroup, range]]()
        try:
            while True:
                while len(opened) < (_GROUPS_AHEAD if reads_ahead else 1):
                    held = sum(min(2 * group.size, each) for group, _ in opened)
                    if held + each > room or (piece := next(pieces, None)) is None:
                        break
                    file, number, rows = self.files[piece[0]], *piece[1:]
                    opened.append((RowGroup(file, parsed(file), number, self.fields.columns), rows))
                    opened[-1][0].open(each)
                if not opened:
                    return
                yield opened[0]
                opened.popleft()[0].close()
        finally:
            for group, _ in opened:
                group.close()

    def _rows_of(self, rank: int, world_size: int) -> range:
        """A row group in which a part ends is shared by two ranks, so all get as many rows."""
        return Share(rank, world_size).part_of(range(int(self.groups[:, 2].sum())))

    def _order(self, seed: int, epoch: int) -> Indices:
        if not self.is_shuffled:
            return self.groups
        key, count = derive(seed if self.seed is None else self.seed, epoch, _ORDER_SALT), len(self.groups)
        return self.groups[permute(np.arange(count), count, key)]


def _pieces(groups: Indices, wanted: range) -> Iterator[tuple[int, int, range]]:
    """The files and row groups that hold those rows, each with its own numbers for them."""
    ends = np.cumsum(groups[:, 2])
    for index in range(int(ends.searchsorted(wanted.start, "right")), len(groups)) if wanted else ():
        file, number, rows = groups[index].tolist()
        if (start := int(ends[index]) - rows) >= wanted.stop:
            return
        yield file, number, range(max(wanted.start - start, 0), min(wanted.stop - start, rows))
