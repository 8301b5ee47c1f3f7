"""Maps files that someone may shorten or overwrite meanwhile. Reading then gives zeros, not SIGBUS."""

from __future__ import annotations

import itertools
import os
import time

try:
    from headrace.cache.mapping import _native
except ImportError:
    AVAILABLE = False
else:
    AVAILABLE, stamps_of = True, _native.stamps_of

# A file that changed more lately than this could change again without its times showing it.
_SETTLED_NS, _SETTLED_IN_WHOLE_SECONDS_NS = 50_000_000, 3_000_000_000
_MOMENT_SECONDS = 0.005
_numbers = itertools.count()


class Mapped:
    """Ask `may_be_read` before each use of `data`, and believe it only if it `is_intact` afterwards."""

    def __init__(self, descriptor: int) -> None:
        mapping = _native.Mapping(descriptor)
        self.data = memoryview(mapping)
        self._may_be_read, self.is_intact = mapping.may_be_read, mapping.is_intact
        self.number, self._asked_until = next(_numbers), 0.0

    def may_be_read(self) -> bool:
        """Only `is_intact` has to be exact, so a yes lasts for a moment."""
        if (now := time.monotonic()) > self._asked_until:
            if not self._may_be_read():
                return False
            self._asked_until = now + _MOMENT_SECONDS
        return True


def mapped(descriptor: int) -> Mapped | None:
    """None while the file is being written, and where it cannot be mapped safely."""
    if not (AVAILABLE and _is_settled(descriptor)):
        return None
    try:
        made = Mapped(descriptor)
    except OSError:
        return None
    return made if _is_settled(descriptor) and made.may_be_read() else None


def _is_settled(descriptor: int) -> bool:
    changed = os.fstat(descriptor).st_ctime_ns
    return time.time_ns() - changed > (_SETTLED_NS if changed % 10**9 else _SETTLED_IN_WHOLE_SECONDS_NS)
