"""What libjpeg's complaint about a scan means. It reports only its first, which may hide a worse one."""

from __future__ import annotations

import bisect
import re

import simplejpeg

from headrace.vision.decode import entropy

# Some encoders leave this many before a marker. More are what is left when damage derails the decoder.
_MOST_STRAY_BYTES = 16
# libjpeg does not count those that it has read ahead.
_READ_AHEAD = 8
_STRAY = re.compile(r"(\d+) extraneous bytes before marker 0x(\w\w)")
_RESTARTS, _END = range(0xD0, 0xD8), 0xD9
# More than any progressive file has scans.
_MOST_PLACES = 64


def damage_behind(complaint: str, data: bytes | bytearray, scan: int) -> str | None:
    """What is wrong with the file whose first scan starts there, or None if it only has stray bytes."""
    for _ in range(_MOST_PLACES):
        stray = _STRAY.search(complaint)
        if not stray or (count := int(stray[1])) > _MOST_STRAY_BYTES:
            return complaint
        if (marker := int(stray[2], 16)) == _END:
            return None
        if marker in _RESTARTS:  # too many to try one by one
            return f"{complaint}, and more" if walk_fails(data) else None
        data = _without_stray_bytes(data, scan, count, marker)
        if not (complaint := _complaint_about(data)):
            return None
    return complaint


def walk_fails(data: bytes | bytearray) -> bool:
    """Our own verdict, for where libjpeg gives none. It knows only files of one scan."""
    return entropy.AVAILABLE and entropy.finds_damage(data, _MOST_STRAY_BYTES + _READ_AHEAD)


def _without_stray_bytes(data: bytes | bytearray, scan: int, count: int, marker: int) -> bytes:
    """They stand before the first such marker up to which the file draws the complaint."""

    def draws_it(place: int) -> bool:
        return bool(_STRAY.search(_complaint_about(data[:place] + bytes([0xFF, _END]))))

    places = [
        found.start() for found in re.compile(b"\xff+" + re.escape(bytes([marker]))).finditer(data, scan)
    ]
    place = places[bisect.bisect_left(places, True, hi=len(places) - 1, key=draws_it)]
    return bytes(data[: place - count] + data[place:])


def _complaint_about(data: bytes | bytearray) -> str:
    try:
        has_inks = simplejpeg.decode_jpeg_header(data)[2] in ("CMYK", "YCCK")
        simplejpeg.decode_jpeg(data, "CMYK" if has_inks else "RGB", min_height=1, min_width=1)
    except ValueError as error:
        return str(error)
    return ""
