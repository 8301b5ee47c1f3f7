"""How often each thread has touched a new page, which tells whose growth it is."""

from __future__ import annotations

import mmap
import threading
from collections import Counter
from collections.abc import Container

_MINOR_FAULTS = 7  # among the fields after the thread's name
_HUGE_PAGE = 2 << 20


class PageFaults:
    def __init__(self) -> None:
        self._total = 0
        self._counts: dict[int | None, int] = {}
        self.since_last([threading.get_ident()])
        self.are_counted = self._total > 0

    def since_last(self, watched: Container[int | None]) -> Counter[int | None]:
        """By the thread's `ident`, with None for all the others. It is empty outside Linux."""
        before, total = self._counts, self._total
        threads = {each.native_id: each.ident for each in threading.enumerate() if each.ident in watched}
        self._counts = {native: _faults_of(f"self/task/{native}") for native in threads}
        self._total = _faults_of("self")
        new = +Counter({threads[native]: n - before.get(native, 0) for native, n in self._counts.items()})
        return new + Counter({None: self._total - total - new.total()})


class Shares:
    """Each fault is a page. What those leave unexplained came in huge pages, which NumPy asks for."""

    def __init__(self) -> None:
        # Faults do not say which were huge, so those go mostly to threads that have had them before.
        self._huge: Counter[int | None] = Counter()
        self._before: Counter[int | None] = Counter()

    def of(self, rise: int, faults: Counter[int | None]) -> dict[int | None, int]:
        total = faults.total()
        small = min(rise, total * mmap.PAGESIZE)
        shares = Counter({thread: small * count // total for thread, count in faults.items()})
        # The size is not read at the same moment as the faults, and a thread may have ended meanwhile.
        recent, self._before = faults + self._before, faults
        weights = {thread: (self._huge[thread] + _HUGE_PAGE) ** 2 for thread in recent if thread is not None}
        for thread, weight in weights.items():
            huge = min((rise - small) * weight // sum(weights.values()), recent[thread] * _HUGE_PAGE)
            shares[thread] += huge
            self._huge[thread] += huge
        shares[None] += rise - shares.total()
        # Crumbs would push real rises out of those that a fall is matched with.
        return {thread: size for thread, size in shares.items() if size > rise // 50}


def _faults_of(task: str) -> int:
    try:
        with open(f"/proc/{task}/stat", "rb", buffering=0) as file:
            return int(file.read(1024).rpartition(b")")[2].split()[_MINOR_FAULTS])
    except (OSError, IndexError):  # it has just ended, or there is no /proc
        return 0
