"""Ogg files that are chained, which is to say joined, or cut off."""

from __future__ import annotations

import itertools

from headrace.audio.containers.parts import SMALL, Content, Damaged, Part

_SIGN = b"OggS\0"
_HEADER, _LARGEST_PAGE = 27, 65307
_BEGINS = 2


def parts_of(content: Content) -> list[Part]:
    if content.is_remote and content.size > SMALL and _ends_as_it_begins(content):
        return [Part(0, content.size)]
    starts, place, flags = [], 0, 0
    while (place := content.find(_SIGN, place) if content.at(place, 5) != _SIGN else place) < content.size:
        end = _end_of_page(content, place)
        if end > content.size:
            raise Damaged(f"is cut off: it ends in mid-page, at byte {content.size:,}")
        # Streams that play together begin together.
        before, flags = flags, content.at(place, _HEADER)[5]
        if flags & _BEGINS and not before & _BEGINS:
            starts.append(place)
        place = end
    return [Part(*bounds) for bounds in itertools.pairwise([0, *starts[1:], content.size])]


def _end_of_page(content: Content, place: int) -> int:
    page = content.at(place, _HEADER + 255).ljust(_HEADER, b"\0")
    return place + _HEADER + page[26] + sum(page[_HEADER : _HEADER + page[26]])


def _ends_as_it_begins(content: Content) -> bool:
    """By the last page alone, which spares a download: its stream, and a number that fits the file's size."""
    serial, start = content.at(14, 4), content.size - 2 * _LARGEST_PAGE
    tail = content.at(start, content.size - start)
    last = tail.rfind(_SIGN)
    if last < 0 or _end_of_page(content, start + last) != content.size:
        return False
    pages = int.from_bytes(tail[last + 18 : last + 22], "little") + 1
    expected = tail.count(_SIGN) * content.size / len(tail)
    return tail[last + 14 : last + 18] == serial and pages > 0.6 * expected
