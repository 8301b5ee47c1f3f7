"""One Parquet file, as its footer describes it."""

from __future__ import annotations

import zlib
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from headrace.core.errors import printable, without_credentials
from headrace.core.sizes import KiB
from headrace.io.ranges import RangedFile
from headrace.io.urls import is_url

_SIGN, _ENCRYPTED, _LFS_POINTER = b"PAR1", b"PARE", b"version https://git-lfs"
# The footer's length and the sign.
_TAIL = 8
# Enough for most footers, which then take one request.
_REMOTE_TAIL = 64 * KiB


class ParquetError(OSError, ValueError):
    """A file is cut off, damaged, or unlike the others."""


def error_in(name: str, what: str) -> ParquetError:
    return ParquetError(f"{printable(without_credentials(name))} {what}")


@dataclass(frozen=True, eq=False)
class TableFile:
    name: str
    # Its size, and the storage's version or time of change.
    known: tuple[int, Any]
    # Of each row group.
    rows: NDArray[np.int64]
    # Compressed, and parsed anew when it is needed: parsed footers take kilobytes for each row group.
    footer: bytes

    @classmethod
    def read(cls, name: str) -> tuple[TableFile, Any]:
        """With its Arrow schema."""
        with closing(RangedFile(name)) as file:
            footer = _footer_of(file)
            if is_url(name) and not file.is_remote:
                raise error_in(name, "is on a server that does not send ranges of a file. Download it.")
        try:
            parsed = pq.ParquetFile(pa.BufferReader(footer))
            metadata, schema = parsed.metadata, parsed.schema_arrow
            rows = np.array(
                [metadata.row_group(n).num_rows for n in range(metadata.num_row_groups)], np.int64
            )
        except (pa.ArrowException, OSError, ValueError) as error:
            raise error_in(name, f"is damaged: its footer cannot be read ({printable(error)})") from None
        if (rows < 0).any():
            raise error_in(name, "is damaged: its footer gives a negative number of rows")
        return cls(name, (file.size, file.version), rows, zlib.compress(footer, 1)), schema

    def parsed(self) -> Any:
        """A `ParquetFile` that has only the footer."""
        return pq.ParquetFile(pa.BufferReader(zlib.decompress(self.footer)))

    def open(self) -> RangedFile:
        file = RangedFile(self.name, self.known)
        if (file.size, file.version) != self.known:
            file.close()
            raise error_in(self.name, "has changed since hr.sources.parquet opened it. Call that again.")
        return file

    def place_of(self, row: int) -> str:
        return f"{without_credentials(self.name)} row {row}"


def _footer_of(file: RangedFile) -> bytes:
    size = file.size
    if not size:
        raise error_in(file.name, "is empty. Copy it again.")
    tail = file.read(max(size - (_REMOTE_TAIL if file.is_remote else _TAIL), 0), size)
    length = int.from_bytes(tail[-_TAIL:-4], "little") + _TAIL
    if tail.endswith(_ENCRYPTED):
        raise error_in(file.name, "is encrypted, which headrace cannot read")
    if tail.endswith(_SIGN) and length + len(_SIGN) <= size:
        return tail[-length:] if length <= len(tail) else file.read(size - length, size)
    start = file.read(0, min(len(_LFS_POINTER), size))
    if start == _LFS_POINTER:
        raise error_in(file.name, "is only a Git LFS pointer. Fetch it with git lfs pull.")
    if _SIGN.startswith(start[:4]):
        raise error_in(file.name, f"is cut off: it ends at byte {size:,}, without a footer. Copy it again.")
    raise error_in(file.name, "is no Parquet file")
