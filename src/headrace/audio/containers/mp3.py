"""MP3 files whose header gives no length or a wrong one, and those that were joined."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from headrace.audio.containers.parts import SMALL, Content, Damaged, Part

# Kilobits a second, by whether it is MPEG 1 and by layer.
_SLOW = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_BIT_RATES = {
    (True, 1): tuple(range(32, 449, 32)),
    (True, 2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (True, 3): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (False, 1): (32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256),
    (False, 2): _SLOW,
    (False, 3): _SLOW,
}
_LARGEST_FRAME, _WALKED_AT_ONCE = 2881, 1 << 16
_TAGS = b"ID3", b"TAG", b"APETAGEX", b"LYRICSBEGIN"
_STRAY_BYTES = 16
# So many frames in a row are no accident.
_RUN = 3


class _Frame(NamedTuple):
    size: int
    samples: int
    # What the frames of one recording share.
    kind: tuple[int, int, bool]
    # Where a Xing or Info header would stand.
    header_at: int


@dataclass
class _Stream:
    start: int
    first: _Frame
    stop: int
    # What its Xing or Info header says, if it has one.
    has_header: bool = False
    stated_frames: int = 0
    stated_bytes: int = 0
    count: int = 0
    gap_at: int = 0

    def is_as_long_as_stated(self, stop: int) -> bool:
        """Encoders differ on whether the header's own frame and a closing tag count."""
        return stop - self.start - self.stated_bytes in (0, self.first.size, 128, -128)

    def part(self) -> Part:
        if self.gap_at and self.count != self.stated_frames:
            raise Damaged(f"is damaged: it has no audio at byte {self.gap_at:,}, in mid-stream")
        if not self.stated_frames:
            start = self.start + self.has_header * self.first.size
            frames, size = self.count * self.first.samples, (self.count + 1) * _LARGEST_FRAME
            return Part(start, self.stop, frames=frames, claimed_size=size)
        is_cut_off = self.count < self.stated_frames and not self.is_as_long_as_stated(self.stop)
        if self.count == self.stated_frames or is_cut_off:  # reading reports the latter
            return Part(self.start, self.stop)
        return Part(
            self.start, self.stop, (self.start + self.first.header_at + 8, self.count.to_bytes(4, "big"))
        )


def parts_of(content: Content) -> list[Part]:
    """None are found at a free bit rate, whose frames do not state their size."""
    streams: list[_Stream] = []
    place = content.after_id3(0)
    if content.at(place, 1) == b"\xff" and not _frame(content.at(place, 4)):
        return []
    while (start := _next_run(content, place)) < content.size:
        found, last = _stream_at(content, start), streams[-1] if streams else None
        if (
            not last
            and found.stated_frames
            and content.size > SMALL
            and found.is_as_long_as_stated(content.size)
        ):
            return [Part(start, content.size)]
        follows_tag = content.at(place, 11).startswith(_TAGS)
        is_over = found.has_header or (follows_tag and last and 0 < last.stated_frames <= last.count)
        if last and not is_over and found.first.kind == last.first.kind:
            if start - place > _STRAY_BYTES and not follows_tag:
                last.gap_at = last.gap_at or place
            last.stop = start
        else:
            streams.append(found)
        place = _walk(content, streams[-1])
    return [stream.part() for stream in streams if stream.count]


def _walk(content: Content, stream: _Stream) -> int:
    """Count the frames from its `stop` on, up to something else or another file's header."""
    kind = stream.first.kind
    while True:
        data, place = content.at(stream.stop, _WALKED_AT_ONCE), 0
        while (frame := _frame(data[place : place + 4])) and frame.kind == kind:
            if place + frame.size > len(data) or _is_header(data, place, frame):
                break
            place += frame.size
            stream.count += 1
        if not place:
            return stream.stop
        stream.stop += place


def _next_run(content: Content, place: int) -> int:
    while (place := content.after_id3(place)) < content.size:
        end, kinds = place, list[tuple[int, int, bool]]()
        while (
            len(kinds) < _RUN and (frame := _frame(content.at(end, 4))) and end + frame.size <= content.size
        ):
            end, kinds = end + frame.size, [*kinds, frame.kind]
        if len(set(kinds)) == 1 and (len(kinds) == _RUN or (len(kinds) > 1 and end == content.size)):
            return place
        place = content.find(b"\xff", place + 1)
    return content.size


def _stream_at(content: Content, start: int) -> _Stream:
    frame = _frame(content.at(start, 4))
    assert frame
    if not _is_header(head := content.at(start, 52), 0, frame):
        # The decoder takes Fraunhofer's header for audio, so only its size is of use.
        is_fraunhofer = head.startswith(b"VBRI", 36)
        if is_fraunhofer and (size := int.from_bytes(head[46:50], "big")) > content.size + _LARGEST_FRAME:
            raise Damaged(f"is cut off: it has {content.size:,} of its {size:,} bytes")
        return _Stream(start, frame, start)
    flags, *numbers = (int.from_bytes(head[frame.header_at + at :][:4], "big") for at in (4, 8, 12))
    frames, size = numbers if flags & 1 else (0, 0)
    return _Stream(start, frame, start + frame.size, True, frames, size if flags & 2 else 0)


def _is_header(data: bytes, start: int, frame: _Frame) -> bool:
    at = start + frame.header_at
    return data.startswith((b"Xing", b"Info"), at) and not any(data[start + 6 : at])


@lru_cache(1024)
def _frame(header: bytes) -> _Frame | None:
    if len(header) < 4 or header[0] != 0xFF or header[1] < 0xE0:
        return None
    version, layer = header[1] >> 3 & 3, 4 - (header[1] >> 1 & 3)
    speed, clock, padding = header[2] >> 4, header[2] >> 2 & 3, header[2] >> 1 & 1
    if version == 1 or layer == 4 or speed in (0, 15) or clock == 3:
        return None
    is_first, is_mono = version == 3, header[3] >> 6 == 3
    rate = (44100, 48000, 32000)[clock] // {3: 1, 2: 2, 0: 4}[version]
    samples, slot = (384, 4) if layer == 1 else (1152 if is_first or layer == 2 else 576, 1)
    size = (samples * 125 * _BIT_RATES[is_first, layer][speed - 1] // (rate * slot) + padding) * slot
    side = (17 if is_mono else 32) if is_first else (9 if is_mono else 17)
    return _Frame(size, samples, (rate, layer, is_mono), 4 + side)
