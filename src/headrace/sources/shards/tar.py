"""`tar`: a stream over shards, which it divides among the ranks."""

from __future__ import annotations

import os
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from headrace.core.context import current
from headrace.core.errors import one_of
from headrace.core.keys import derive
from headrace.io import paths
from headrace.io.chunks import chunks_of_each
from headrace.io.opening import open_header
from headrace.io.ranges import chunks_from
from headrace.io.urls import is_url
from headrace.parsing.reader import require_known
from headrace.plan.examples import MOST_EXAMPLES
from headrace.plan.marks import Skip, Trail
from headrace.plan.permutation import permute
from headrace.plan.stream import Shards, Stream, StreamContext
from headrace.sources.class_numbers import ClassNumbers
from headrace.sources.labels import Classes, class_names
from headrace.sources.records import StrPath
from headrace.sources.shards.archive import Archive, Place, unpacker_for
from headrace.sources.shards.keys import KeyEnd, NeedsStart, samples_in
from headrace.sources.shards.names import shards_named
from headrace.sources.shards.samples import RecordMaker

_SUFFIXES = ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz"
_ORDER_SALT = 0x7A12
_EXAMPLE_CHUNK, _SIGN_BYTES = 1 << 18, 16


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
    files = tuple(file for pattern in patterns for file in shards_named(os.fspath(pattern), root, _SUFFIXES))
    if not files:
        raise ValueError("tar needs at least one shard")
    numbers = ClassNumbers(class_names(classes, encoding=encoding))
    record_of = RecordMaker(media and media.lstrip(".").lower(), numbers, encoding)
    return Stream(_TarShards(files, key, record_of, reads_ahead=any(map(is_url, files))))


class _Mark(NamedTuple):
    before: int = 0
    # Among the rank's shards.
    shard: int = 0
    # The samples of that shard that lie before the place: all of them, and the rank's own.
    samples: int = 0
    own_samples: int = 0
    offset: int = 0
    archive: int = 0


@dataclass(frozen=True)
class _TarShards(Shards):
    files: tuple[str, ...]
    key_end: KeyEnd | None
    record_of: RecordMaker
    reads_ahead: bool = False
    is_shuffled: bool = False
    seed: int | None = None

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.record_of.classes.classes)

    def shuffled(self, seed: int | None) -> Shards:
        return self if self.is_shuffled else replace(self, is_shuffled=True, seed=seed)

    def signature(self) -> str:
        """By the files' own names, so that a state outlives a move or a new signature."""
        names = map(paths.basename, self.files)
        return f"tar({len(self.files)},{zlib.crc32(ascii(list(names)).encode())})"

    def read(self, context: StreamContext, skip: Skip, trail: Trail | None) -> Iterator[dict[str, Any]]:
        parts, world_size = (
            _parts_of(self._order(context.epoch), context.rank, context.world_size),
            context.world_size,
        )
        mark = _Mark(*(trail and trail.before(skip.left)) or ())
        skip.left -= mark.before
        # Shards are opened singly while there is anything to skip, and from then on read ahead.
        while mark.shard < len(parts) and (skip.left or mark.offset):
            with ExitStack() as stack:
                archive = _entered(
                    parts[mark.shard][0], Place(mark.offset, mark.archive), bool(skip.left), stack
                )
                mark = yield from self._records(archive, mark, parts[mark.shard][1], world_size, skip, trail)
        with closing(chunks_of_each([file for file, _ in parts[mark.shard :]])) as contents:
            for (file, own), chunks in zip(parts[mark.shard :], contents, strict=True):
                mark = yield from self._records(Archive(file, chunks), mark, own, world_size, skip, trail)

    def _records(
        self, archive: Archive, start: _Mark, own: range, world_size: int, skip: Skip, trail: Trail | None
    ) -> Generator[dict[str, Any], None, _Mark]:
        """Returns where to go on."""
        count, first, context = start.before, start.before - start.own_samples, current()
        try:
            for number, (key, files, end) in enumerate(samples_in(archive, self.key_end), start.samples):
                context.pulse()
                if number % world_size not in own:
                    continue
                count += 1
                if trail and end:
                    trail.offer(count, start.shard, number + 1, count - first, *end)
                if skip.left:
                    skip.left -= 1
                    context.leave_if_unwanted()
                else:
                    yield self.record_of(archive, key, files)
        except NeedsStart:
            skip.left += count - first
            return _Mark(first, start.shard)
        if trail:
            trail.add(*_Mark(count, start.shard + 1))
        return _Mark(count, start.shard + 1)

    def examples(self) -> Iterator[dict[str, Any]]:
        with closing(self._in_listed_order()) as records:
            yield from islice(records, MOST_EXAMPLES)

    def _in_listed_order(self) -> Generator[dict[str, Any], None, None]:
        for file in self.files:
            with open_header(file)[0] as raw:
                archive = Archive(file, iter(partial(raw.read, _EXAMPLE_CHUNK), b""))
                for key, members, _ in samples_in(archive, self.key_end):
                    yield self.record_of(archive, key, members)

    def _order(self, epoch: int) -> list[str]:
        if not self.is_shuffled:
            return list(self.files)
        key = derive(current().seed if self.seed is None else self.seed, epoch, _ORDER_SALT)
        return [self.files[i] for i in permute(np.arange(len(self.files)), len(self.files), key)]


def _entered(file: str, place: Place, skips: bool, stack: ExitStack) -> Archive:
    """Samples are skipped by their headers alone where seeking costs nothing."""
    if skips and not is_url(file):
        raw = stack.enter_context(open(file, "rb", buffering=0))  # noqa: SIM115
        if not unpacker_for(raw.read(_SIGN_BYTES)):
            return Archive(file, raw, place)
    return Archive(file, stack.enter_context(closing(chunks_from(file, place.offset))), place)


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
