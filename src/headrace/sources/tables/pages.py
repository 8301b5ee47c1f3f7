"""The pages of one column of a row group. Arrow tells nothing of their sizes before it has loaded them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from headrace.io.ranges import ChunkReader

DATA, DICTIONARY, DATA_2 = 0, 2, 3
# Where each kind's own fields are in a page's header.
_DETAILS = {DATA: 5, DICTIONARY: 7, DATA_2: 8}
# Those of them that are read: counts, encodings and lengths.
_NEEDED = {DATA: (1, 2, 3), DICTIONARY: (1,), DATA_2: (1, 4, 5, 6)}
# The types of Thrift's compact protocol that a page's header has.
_TRUE, _FALSE, _BYTE, _INTEGERS, _DOUBLE, _BINARY, _LIST, _STRUCT = 1, 2, 3, (4, 5, 6), 7, 8, 9, 12
_DEEPEST, _LARGEST_HEADER = 8, 16 << 20

Read = Callable[[int], bytes]


class Damage(Exception):
    """The bytes are not what the footer promised."""


class Page(NamedTuple):
    kind: int
    size: int
    stored_size: int
    checksum: int | None
    # By their numbers in Parquet's Thrift definition.
    details: dict[int, Any]
    header: bytes


def next_page(reader: ChunkReader, stop: int) -> Page:
    """It leaves the reader at the page's content, which must end by `stop`."""
    pieces: list[bytes] = []

    def read(size: int) -> bytes:
        if size > _LARGEST_HEADER:
            raise Damage("a page has no valid header")
        pieces.append(exactly(reader, size))
        return pieces[-1]

    fields = _struct(read, _DEEPEST)
    kind, size, stored_size = (fields.get(number) for number in (1, 2, 3))
    if not (isinstance(kind, int) and isinstance(size, int) and isinstance(stored_size, int)):
        raise Damage("a page has no valid header")
    details = fields.get(_DETAILS.get(kind, 0), {})
    if size < 0 or not 0 <= stored_size <= stop - reader.tell() or not isinstance(details, dict):
        raise Damage("a page is longer than its column")
    numbers = [fields.get(4, 0), *(details.get(number) for number in _NEEDED.get(kind, ()))]
    if not all(isinstance(number, int) for number in numbers):
        raise Damage("a page has no valid header")
    return Page(kind, size, stored_size, fields.get(4), details, b"".join(pieces))


def exactly(reader: ChunkReader, size: int) -> bytes:
    if size < 0 or len(data := reader.read(size)) < size:
        raise Damage("a page ends early")
    return data


def varint(read: Read) -> int:
    value = 0
    for shift in range(0, 70, 7):
        (byte,) = read(1)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise Damage("a number has no end")


def _struct(read: Read, depth: int) -> dict[int, Any]:
    fields, number = {}, 0
    while byte := read(1)[0]:
        number, kind = number + (byte >> 4) if byte >> 4 else _value(read, _INTEGERS[0], depth), byte & 15
        fields[number] = kind == _TRUE if kind in (_TRUE, _FALSE) else _value(read, kind, depth)
    return fields


def _value(read: Read, kind: int, depth: int) -> Any:
    if kind in _INTEGERS:
        return ((number := varint(read)) >> 1) ^ -(number & 1)
    if kind in (_TRUE, _FALSE, _BYTE, _DOUBLE, _BINARY):
        return read(varint(read) if kind == _BINARY else 8 if kind == _DOUBLE else 1)
    if kind == _STRUCT and depth:
        return _struct(read, depth - 1)
    if kind == _LIST and depth:
        (byte,) = read(1)
        return [
            _value(read, byte & 15, depth - 1) for _ in range(varint(read) if byte >= 0xF0 else byte >> 4)
        ]
    raise Damage("a page has no valid header")
