"""`tar`: a stream over shards, which it divides among the ranks."""

from __future__ import annotations

import os
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from headrace.core.context import current
from headrace.core.errors import one_of
from headrace.core.keys import derive
from headrace.io import paths
from headrace.io.chunks import chunks_of_each
from headrace.io.opening import open_header
from headrace.io.urls import is_url
from headrace.parsing.reader import require_known
from headrace.plan.examples import MOST_EXAMPLES
from headrace.plan.permutation import permute
from headrace.plan.stream import Shards, Stream, StreamContext
from headrace.sources.class_numbers import ClassNumbers
from headrace.sources.labels import Classes, class_names
from headrace.sources.records import StrPath
from headrace.sources.shards.archive import Archive
from headrace.sources.shards.keys import KeyEnd, samples_in
from headrace.sources.shards.names import shards_named
from headrace.sources.shards.samples import RecordMaker

_ORDER_SALT = 0x7A12
_EXAMPLE_CHUNK = 1 << 18


def tar(
    shards: StrPath | Iterable[StrPath],
    root: StrPath | None = None,
    *,
    classes: Classes = None,
    key: KeyEnd | None = None,
    media: str | None = None,
    encoding: str | None = None,
) -> Stream:
    """Records {"path", "key", "bytes", "label", ...} from WebDataset shards.

    `shards` is a file, a folder, a pattern such as "train-{000..099}.tar" or "*.tar", or a list of those.
    Any may be a URL, and relative ones start at `root`. `.shuffle(window)` shuffles the shards too.
    `classes` numbers the names that .cls files hold or, without those, that the files' folders have.
    `key` says where the name that a sample's files share ends, and `media` which suffix becomes "bytes".
    `encoding` is that of the samples' text, if it is not Unicode.
    """
    if key is not None:
        one_of("key", key, ("first dot", "last dot"))
    if encoding:
        require_known(encoding)
    patterns = [shards] if isinstance(shards, (str, os.PathLike)) else shards
    files = tuple(file for pattern in patterns for file in shards_named(os.fspath(pattern), root))
    if not files:
        raise ValueError("tar needs at least one shard")
    numbers = ClassNumbers(class_names(classes, encoding=encoding))
    record_of = RecordMaker(media and media.lstrip(".").lower(), numbers, encoding)
    return Stream(_TarShards(files, key, record_of, reads_ahead=any(map(is_url, files))))


@dataclass(frozen=True)
class _TarShards(Shards):
    files: tuple[str, ...]
    key_end: KeyEnd | None
    record_of: RecordMaker
    reads_ahead: bool = False
    is_shuffled: bool = False
    seed: int | None = None

    def shuffled(self, seed: int | None) -> Shards:
        return self if self.is_shuffled else replace(self, is_shuffled=True, seed=seed)

    def signature(self) -> str:
        """By the files' own names, so that a state outlives a move or a new signature."""
        names = map(paths.basename, self.files)
        return f"tar({len(self.files)},{zlib.crc32(ascii(list(names)).encode())})"

    def __call__(self, context: StreamContext) -> Iterator[dict[str, Any]]:
        world_size = context.world_size
        parts = _parts_of(self._order(context.epoch), context.rank, world_size)
        with closing(chunks_of_each([file for file, _ in parts])) as contents:
            for (file, own), chunks in zip(parts, contents, strict=True):
                archive = Archive(file, chunks)
                for number, (key, members) in enumerate(samples_in(archive, self.key_end)):
                    if number % world_size in own:
                        yield self.record_of(archive, key, members)

    def examples(self) -> Iterator[dict[str, Any]]:
        with closing(self._in_listed_order()) as records:
            yield from islice(records, MOST_EXAMPLES)

    def _in_listed_order(self) -> Generator[dict[str, Any], None, None]:
        for file in self.files:
            with open_header(file)[0] as raw:
                archive = Archive(file, iter(partial(raw.read, _EXAMPLE_CHUNK), b""))
                for key, members in samples_in(archive, self.key_end):
                    yield self.record_of(archive, key, members)

    def _order(self, epoch: int) -> list[str]:
        if not self.is_shuffled:
            return list(self.files)
        key = derive(current().seed if self.seed is None else self.seed, epoch, _ORDER_SALT)
        return [self.files[i] for i in permute(np.arange(len(self.files)), len(self.files), key)]


def _parts_of(files: list[str], rank: int, world_size: int) -> list[tuple[str, range]]:
    """A rank's shards, each with the numbers modulo the world size of the samples that are its own.

    Shards that are left over are divided too, so that shards of one length give every rank as many samples.
    No rank reads more than two of them.
    """
    whole = len(files) - (spare := len(files) % world_size)
    parts = [(file, range(world_size)) for file in files[rank:whole:world_size]]
    for number, file in enumerate(files[whole:]):
        first = rank * spare - number * world_size
        if own := range(max(first, 0), min(first + spare, world_size)):
            parts.append((file, own))
    return parts
