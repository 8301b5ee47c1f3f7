"""Watches a script from a thread: at which of its lines the process grows, and where it stands still."""

from __future__ import annotations

import contextlib
import linecache
import os
import threading
import time
from collections.abc import Callable
from functools import cache
from types import FrameType
from typing import NamedTuple

import psutil

from headrace.cli.growth import Growth, Line
from headrace.cli.page_faults import PageFaults, Shares
from headrace.cli.report import peak_resident_bytes
from headrace.core.errors import printable
from headrace.core.references import is_packaged
from headrace.core.sizes import MiB, format_size
from headrace.engine.run.resources import Census
from headrace.engine.schedule.failures import current_frames

STALL_SECONDS = 60.0
_SHORTEST_TICK, _LONGEST_TICK, _SHOWN_LINES = 0.03, 0.1, 3
# Each of the two threads pauses this many times as long as it works, within its limits.
_REST = 100
_HOME = os.path.dirname(os.path.dirname(__file__)) + os.sep
# A thread whose innermost frame is in one of these is waiting.
_WAITING = tuple(os.sep + name for name in ("threading.py", "selectors.py", "connection.py", "signal.py"))


class _Place(NamedTuple):
    """Where a thread is. `line` is the innermost of the user's own."""

    line: Line | None
    instruction: tuple[object, int]
    is_waiting: bool
    is_importing: bool


class Watch:
    def __init__(self, census: Census, budget: int, say: Callable[[str], None]) -> None:
        self._census, self._say, self._process = census, say, psutil.Process()
        self._far = self._next_warning = budget + max(budget, 256 * MiB)
        self._growth, self._size, self._tree_peak = Growth(), self._own_size(), 0
        self._standing: tuple[object, float, FrameType | None] = None, 0.0, None
        self._faults, self._shares = PageFaults(), Shares()
        # Each thread's latest line of the user's. A generator's thread is often between two of its items.
        self._lines: dict[int, Line] = {}
        self._stalls: dict[str, float] = {}
        self._ended = threading.Event()
        threading.Thread(target=self._watch, name="memory-watch", daemon=True).start()
        threading.Thread(target=self._watch_workers, name="memory-watch", daemon=True).start()

    def peak(self) -> int:
        """Of this process together with its workers."""
        return max(self._tree_peak, peak_resident_bytes())

    def findings(self) -> list[str]:
        """For the closing report."""
        self._ended.set()
        stalls = [f"stood for {seconds:.0f} s at:\n{where}" for where, seconds in list(self._stalls.items())]
        grown = [self._grown()] if self._growth.peak > self._far else []
        return [f"headrace: the script {text}" for text in (*grown, *stalls[:_SHOWN_LINES])]

    def _watch(self) -> None:
        tick = _SHORTEST_TICK
        while not self._ended.wait(tick):
            began, frames = time.thread_time(), current_frames()
            places = {thread: _place_of(frame) for thread, frame in frames.items()}
            self._note_standing(places, frames.get(threading.main_thread().ident or 0), tick)
            del frames  # they would keep the script's arrays alive
            self._note_growth(places)
            tick = min(max(_SHORTEST_TICK, _REST * (time.thread_time() - began)), _LONGEST_TICK)

    def _own_size(self) -> int:
        """Without mapped files, and without what the loaders hold."""
        memory = self._process.memory_info()
        pools = [pool for budget in list(self._census.budgets) for pool in budget.live_pools()]
        held = sum(pool.used + pool.idle_bytes for pool in pools if not pool.shared)
        return int(memory.rss - getattr(memory, "shared", 0)) - held

    def _note_growth(self, places: dict[int, _Place]) -> None:
        running = {thread: place.line for thread, place in places.items() if not place.is_waiting}
        self._lines |= {thread: line for thread, line in running.items() if line}
        change = self._own_size() - self._size
        if abs(change) < MiB:
            return
        self._size += change
        faults = self._faults.since_last(self._lines)
        if change < 0:
            self._growth.fell(-change)
        elif not any(place.line and place.is_importing for place in places.values()):
            for thread, size in self._shares.of(change, faults).items():
                lines = self._lines_for(thread, running)
                for line in lines:
                    self._growth.rose(line, size // len(lines))
        self._lines = {thread: line for thread, line in self._lines.items() if thread in places}
        if self._growth.peak > self._next_warning:
            self._next_warning = 2 * self._growth.peak
            self._say(f"headrace: the script {self._grown()}")

    def _lines_for(self, thread: int | None, running: dict[int, Line | None]) -> list[Line | None]:
        """A library's own threads mostly work for the call that the main thread is in."""
        if thread is not None and (own := self._lines.get(thread)):
            return [own]
        if self._faults.are_counted and (main := running.get(threading.main_thread().ident or 0)):
            return [main]
        return [line for line in running.values() if line] or [None]

    def _grown(self) -> str:
        peak, lines = self._growth.peak, self._growth.at_peak.most_common(_SHOWN_LINES)
        rows = [f"  {format_size(size)} at {_show(line)}" for line, size in lines if size > peak // 20]
        return "\n".join(
            [f"grew by {format_size(peak)} outside the loaders, where no budget reaches:", *rows]
        )

    def _note_standing(self, places: dict[int, _Place], main: FrameType | None, tick: float) -> None:
        """Time is counted in ticks, so a suspended process has not stood."""
        own = [place for place in places.values() if place.line]
        now = [place.instruction for place in own], sum(meter.samples for meter in self._census.meters)
        before, seconds, frame = self._standing
        if now != before or not own or (frame and frame is not main):
            self._standing = now, 0.0, None
            return
        # Only the frame itself tells one long call from many. Holding it sooner would delay freeing.
        self._standing = now, seconds + tick, main if seconds > STALL_SECONDS / 20 else None
        if seconds >= STALL_SECONDS:
            where = "\n".join(dict.fromkeys(f"  {_show(place.line)}" for place in reversed(own)))
            if where not in self._stalls:
                self._say(f"headrace: the script has stood for {seconds:.0f} s at:\n{where}")
            self._stalls[where] = max(seconds, self._stalls.get(where, 0))

    def _watch_workers(self) -> None:
        pause = 0.0
        while not self._ended.wait(pause):
            began = time.perf_counter()
            with contextlib.suppress(psutil.Error):
                if children := self._process.children(recursive=True):
                    sizes = [member.memory_full_info() for member in (self._process, *children)]
                    total = sum(getattr(size, "pss", size.uss) for size in sizes)
                    self._tree_peak = max(self._tree_peak, total)
            pause = max(1.0, _REST * (time.perf_counter() - began))  # large processes are slow to measure


def _place_of(innermost: FrameType) -> _Place:
    frame: FrameType | None = innermost
    is_importing = False
    while frame and not _is_users(name := frame.f_code.co_filename):
        is_importing, frame = is_importing or name.startswith("<frozen importlib"), frame.f_back
    line = (frame.f_code.co_filename, frame.f_lineno or 0) if frame else None
    is_waiting = innermost.f_code.co_filename.endswith(_WAITING)
    return _Place(line, (innermost.f_code, innermost.f_lasti), is_waiting, is_importing)


@cache
def _is_users(file: str) -> bool:
    is_launcher = os.path.basename(file) == "headrace"
    return not (file.startswith(("<", _HOME)) or is_launcher or is_packaged(file))


def _show(line: Line | None) -> str:
    if line is None:
        return "no line of the script's: a library's own threads"
    return printable(f"{line[0]} line {line[1]}: {linecache.getline(*line).strip()[:200]}")
