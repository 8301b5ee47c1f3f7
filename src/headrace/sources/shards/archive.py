"""The files in a tar archive, in one pass.

`tarfile` takes an archive that is cut off between two files for a whole one, and needs about as long for a
sample's headers as the rest of a loader does for its image.
"""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import os
import zlib
from collections.abc import Iterator
from typing import IO, Any, NamedTuple, cast

from headrace.core.errors import printable, without_credentials
from headrace.core.sizes import MiB, format_size
from headrace.io.ranges import ChunkReader

LARGEST_MEMBER = 2048 * MiB
_BLOCK, _LARGEST_NOTE, _UNPACKED_CHUNK = 512, MiB, MiB // 4
_END = bytes(_BLOCK)
# An end mark is two blocks of zeros, filled up to a whole record. Its size is tar's -b.
_MARK, _USUAL_RECORD = 2 * _BLOCK, 20 * _BLOCK
_RECORDS = _BLOCK, _USUAL_RECORD, 126 * _BLOCK, *(_BLOCK << power for power in range(6, 12))
_UNPACKERS: dict[bytes, Any] = {
    b"\x1f\x8b\x08": gzip.open,
    **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ\x00": lzma.open,
}
_FILE, _FOLDER_OR_LABEL, _LINKS, _SPARSE = b"0\x007", b"5V", b"12", ord("S")
_PAX, _GLOBAL_PAX, _LONG_NAME, _LONG_LINK = b"xgLK"


class ShardError(OSError, ValueError):
    """A shard is cut off, damaged, or no tar archive."""


class Unread(NamedTuple):
    """A file's content that was passed over."""

    start: int
    size: int


class Place(NamedTuple):
    """Where a header starts, and where the archive does that it is in, of those that were joined."""

    offset: int = 0
    archive: int = 0


class _Skimmed:
    """A local file that is read in the very pieces that are asked for."""

    def __init__(self, file: IO[bytes]) -> None:
        self.read, self.tell, self._file = file.read, file.tell, file
        self._size = os.fstat(file.fileno()).st_size

    def pass_over(self, size: int) -> bool:
        """Whether there were that many bytes."""
        return self._file.seek(min(self.tell() + size, self._size + 1)) <= self._size

    def content(self, unread: Unread) -> bytes:
        place = self.tell()
        self._file.seek(unread.start)
        content = self.read(unread.size)
        self._file.seek(place)
        return content


class Archive:
    def __init__(self, name: str, content: Iterator[bytes] | IO[bytes], start: Place = Place()) -> None:  # noqa: B008
        """`content` is chunks from `start` on, or a plain local archive, which is then only skimmed."""
        self.name, self.start = without_credentials(name), start
        self._last = ""
        # After the latest file. A compressed archive cannot be entered there.
        self.place: Place | None = start
        self._bytes: ChunkReader | _Skimmed
        if isinstance(content, io.IOBase):
            content.seek(start.offset)
            self._bytes = _Skimmed(cast(IO[bytes], content))
            return
        self._bytes = ChunkReader(content, start.offset)
        if not start.offset and (unpack := unpacker_for(self._bytes.chunk)):
            self._bytes, self.place = ChunkReader(self._unpacked(unpack(self._bytes))), None

    def content_of(self, content: bytes | Unread) -> bytes:
        if not isinstance(content, Unread):
            return content
        assert isinstance(self._bytes, _Skimmed)
        return self._bytes.content(content)

    @property
    def has_files(self) -> bool:
        return bool(self._last)

    def members(self) -> Iterator[tuple[str, bytes | Unread]]:
        read, zeros, start = self._bytes.read, 0, self.start.archive
        notes: dict[bytes, bytes] = {}
        # Archives that were joined with cat go on after an end mark.
        while header := read(_BLOCK):
            if header == _END:
                zeros += _BLOCK
                if notes or zeros > _MARK + max(_RECORDS):
                    raise self._blanked()
                continue
            if zeros and len(header) == _BLOCK:
                before, start = start, self._bytes.tell() - _BLOCK
                if not _is_end_mark(zeros, start - before):
                    raise self._blanked()
            size, kind, zeros = self._size_in(header), header[156], 0
            if kind in (_PAX, _GLOBAL_PAX, _LONG_NAME, _LONG_LINK):
                note = self._content(size, _LARGEST_NOTE)
                if kind == _LONG_NAME:
                    notes[b"path"] = note.rstrip(b"\0")
                elif kind == _PAX and (b" path=" in note or b"size=" in note):
                    notes |= self._fields_in(note)
                continue
            self._last = name = (notes.get(b"path") or _name_in(header)).decode("utf-8", "surrogateescape")
            if kind == _SPARSE or b"GNU.sparse.realsize" in notes or b"GNU.sparse.size" in notes:
                raise self.error(f"holds {printable(name)}, which is sparse. Pack without --sparse.")
            if kind in _FILE:
                content = self._member(int(notes.get(b"size", size)))
                self.place = self.place and Place(self._bytes.tell(), start)
                yield name, content
                del content
            elif kind not in _FOLDER_OR_LABEL:
                what = "a link" if kind in _LINKS else "no ordinary file"
                raise self.error(
                    f"holds {printable(name)}, which is {what}. Pack with tar -h --hard-dereference."
                )
            notes = {}
        if not zeros:
            raise self._cut_off() if self._bytes.tell() else self.error("is empty")
        if zeros > _MARK + _USUAL_RECORD and not _is_end_mark(zeros, self._bytes.tell() - start):
            raise self._blanked()

    def error(self, what: str) -> ShardError:
        return ShardError(f"{printable(self.name)} {what}")

    def _size_in(self, header: bytes) -> int:
        if len(header) < _BLOCK and (self._bytes.tell() > _BLOCK or b"ustar" in header):
            raise self._cut_off()
        try:
            # Adler-32's lower half is the sum of the bytes plus one, modulo a prime.
            total = (zlib.adler32(header) & 0xFFFF) - 1 - sum(header[148:156]) + 8 * ord(" ")
            if len(header) == _BLOCK and (total - int(header[148:156].strip(b"\0 "), 8)) % 65521 == 0:
                field = header[124:136]
                size = (
                    int.from_bytes(field[1:], "big")
                    if field[0] & 0x80
                    else int(field.strip(b"\0 ") or b"0", 8)
                )
                if size >= 0:
                    return size
        except ValueError:
            pass
        raise self._damaged()

    def _member(self, size: int) -> bytes | Unread:
        if not isinstance(self._bytes, _Skimmed) or size > LARGEST_MEMBER:
            return self._content(size, LARGEST_MEMBER)
        unread = Unread(self._bytes.tell(), size)
        if not self._bytes.pass_over(size + -size % _BLOCK):
            raise self._cut_off()
        return unread

    def _content(self, size: int, most: int) -> bytes:
        if size > most:
            raise self.error(
                f"has an entry of {format_size(size)}{self._place()}, past the limit of {format_size(most)}"
            )
        content, padding = self._bytes.read(size), -size % _BLOCK
        if len(content) < size or len(self._bytes.read(padding)) < padding:
            raise self._cut_off()
        return content

    def _fields_in(self, note: bytes) -> dict[bytes, bytes]:
        """Each is its own length, a space, name=value and a newline."""
        fields, start = {}, 0
        while start < len(note):
            digits = note[start : start + 9].partition(b" ")[0]
            if not (digits.isdigit() and len(digits) < int(digits) <= len(note) - start):
                raise self._damaged()
            name, _, fields[name] = note[start + len(digits) + 1 : start + int(digits) - 1].partition(b"=")
            start += int(digits)
        if not fields.get(b"size", b"0").isdigit():
            raise self._damaged()
        return fields

    def _unpacked(self, file: Any) -> Iterator[bytes]:
        try:
            yield from iter(lambda: file.read(_UNPACKED_CHUNK), b"")
        except EOFError:
            raise self.error("is cut off: its compressed data end early. Copy it again.") from None
        except (zlib.error, lzma.LZMAError, OSError) as error:
            if isinstance(error, OSError) and type(error) not in (OSError, gzip.BadGzipFile):
                raise  # the storage's
            raise self.error(f"cannot be unpacked: {printable(error)}") from None

    def _cut_off(self) -> ShardError:
        return self.error(
            f"is cut off: it ends at byte {self._bytes.tell():,}{self._place()}. Copy it again."
        )

    def _blanked(self) -> ShardError:
        return self.error(
            f"is damaged: it has zeros in place of files{self._place()}, as a download leaves that did not "
            "finish. Copy it again or, if it was packed with an unusual -b, pack it without."
        )

    def _damaged(self) -> ShardError:
        if self._bytes.tell() <= _BLOCK:
            return self.error("is no tar archive, plain or compressed with gzip, bzip2 or xz")
        return self.error(f"is damaged before byte {self._bytes.tell():,}{self._place()}")

    def _place(self) -> str:
        return f", in or after {printable(self._last)}" if self._last else ""


def unpacker_for(start: bytes) -> Any:
    """None if a file that starts so is not compressed."""
    return next((unpack for sign, unpack in _UNPACKERS.items() if start.startswith(sign)), None)


def _is_end_mark(zeros: int, length: int) -> bool:
    """Whether an archive of that length would end in that many zeros."""
    return any(length % record == 0 and _MARK <= zeros < _MARK + record for record in _RECORDS)


def _name_in(header: bytes) -> bytes:
    name = header[:100].partition(b"\0")[0]
    has_prefix = header[345] and header[257:263] == b"ustar\0"
    return header[345:500].partition(b"\0")[0] + b"/" + name if has_prefix else name
