"""A dataset that reads a whole batch in one call, run so that a bad row fails alone."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from headrace.core.errors import CollateError
from headrace.core.protocols import LATER, Group


@dataclass
class Undivided:
    """What a batch sampler gave in place of a list, such as a slice. Only the dataset can take it apart."""

    indices: Any


class _Read(NamedTuple):
    """Stands for a sample. The first of a call has its result, which need not be a list of samples."""

    key: Any
    size: int = 0
    result: Any = None


class BatchReads:
    """After a call has failed, each index is tried alone, and those that pass are read together again."""

    def __init__(self, read: Callable[[Any], Any], collate: Callable[[Any], Any], may_retry: bool) -> None:
        """Unless it `may_retry`, an error that no row repeats alone is raised for the batch."""
        self._read, self._collate, self._may_retry = read, collate, may_retry
        self._error: Exception | None = None

    def together(self, indices: list[Any], group: Group) -> list[Any]:
        self._error, group.context.position = None, group.positions[0]
        group.context.generator = group.context.numbers = None
        try:
            first = _Read(indices[0], len(indices), self._read(list(indices)))
        except Exception as error:
            self._error = None if self._may_retry else error
            return [LATER] * len(indices)
        return [first, *map(_Read, indices[1:])]

    def alone(self, index: Any) -> _Read:
        try:
            return _Read(index, 1, self._read(index.indices if isinstance(index, Undivided) else [index]))
        except Exception:
            self._error = None
            raise

    def collate(self, reads: list[_Read]) -> Any:
        if self._error:
            error, self._error = self._error, None
            raise error
        is_whole = reads[0].size == len(reads)
        samples = reads[0].result if is_whole else self._read([read.key for read in reads])
        try:
            return self._collate(samples)
        except CollateError as error:
            if isinstance(samples, list) and len(samples) == len(reads):
                raise
            raise ValueError(str(error)) from None  # its numbers are not those of the indices
