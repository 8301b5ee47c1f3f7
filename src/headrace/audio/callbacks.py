"""A file for libsndfile's callbacks, out of which no exception gets."""

from __future__ import annotations

import io
import os
from typing import Any


class CallbackFile:
    """Keeps what a read raises. It has no name, from which soundfile would guess a format."""

    def __init__(self, raw: io.RawIOBase | io.BytesIO) -> None:
        self._raw = raw
        self._failure: BaseException | None = None

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._raw.seek(offset, whence)

    def tell(self) -> int:
        return self._raw.tell()

    def readinto(self, buffer: Any) -> int:
        if self._failure is None:
            try:
                return self._raw.readinto(buffer) or 0
            except BaseException as error:
                self._failure = error
        return 0

    def raise_failure(self) -> None:
        if self._failure is not None:
            raise self._failure from None
