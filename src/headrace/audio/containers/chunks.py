"""WAV and AIFF files whose header claims too little, as a recorder leaves them that was not closed."""

from __future__ import annotations

import re
from typing import Literal

from headrace.audio.containers.parts import SMALL, Content, Damaged, Part

_LAYOUTS: dict[bytes, tuple[Literal["little", "big"], bytes]] = {
    b"RIFF": ("little", b"data"),
    b"RIFX": ("big", b"data"),
    b"FORM": ("big", b"SSND"),
}
_CHUNK_NAME = re.compile(rb"[\w ]{4}")
_TAGS = b"LIST", b"id3 ", b"ID3", b"TAG", b"APETAGEX"
# Fewer bytes than this after the audio are litter.
_LITTER = 1024


def parts_of(content: Content) -> list[Part]:
    whole, head = [Part(0, content.size)], content.at(0, 12)
    if head[:4] not in _LAYOUTS:
        return whole
    (order, name), place = _LAYOUTS[head[:4]], 12
    while len(chunk := content.at(place, 8)) == 8 and chunk[:4] != name:
        place += 8 + (int.from_bytes(chunk[4:], order) + 1) // 2 * 2
    stated = int.from_bytes(chunk[4:], order)
    end = place + 8 + stated
    if content.size - end <= (_LITTER if stated else 0):
        return whole
    for after in (end, end + stated % 2):  # not every writer pads to an even size
        chunk = content.at(after, 8)
        fits = int.from_bytes(chunk[4:], order) <= content.size - after
        if chunk.startswith(_TAGS) or (_CHUNK_NAME.match(chunk) and fits):
            return whole
    if not any(content.at(start, SMALL).strip(b"\0") for start in range(end, content.size, SMALL)):
        return whole
    if content.size >> 32:
        raise Damaged("has more audio than the 4 GiB that its header can count. Save it as RF64 or FLAC.")
    return [Part(0, content.size, (place + 4, (content.size - place - 8).to_bytes(4, order)))]
