"""What a worker process does to itself, so that it cannot harm the training run."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import signal
import stat
import sys
import threading
import time
from typing import Any

import psutil

from headrace.core.libc import libc
from headrace.core.sizes import MiB
from headrace.engine.execute.context import STACK_WANTED

LINUX = sys.platform == "linux"
_PR_SET_PDEATHSIG = 1
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def _stack_signal() -> int:
    """Schedulers and trainers use the two user signals themselves."""
    if sys.platform == "darwin":
        return signal.SIGINFO
    return signal.SIGRTMIN + 7


def ask_for_stack(pid: int, progress: Any) -> None:
    """In the parent."""
    progress[STACK_WANTED] = 1
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.kill(pid, _stack_signal())


def follow_parent(parent: int, from_main_thread: bool, watches: bool = True) -> None:
    """Leave signals to the parent, and end when it does."""
    with contextlib.suppress(ValueError):
        signal.set_wakeup_fd(-1)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)  # SIG_IGN would pass to the programs that a map starts
    if LINUX and from_main_thread:  # the kernel goes by the thread that started us, not its process
        libc().prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))

    def watch() -> None:
        if sys.platform == "win32":  # an orphan keeps its parent's id there
            with contextlib.suppress(psutil.NoSuchProcess):
                psutil.Process(parent).wait()
        else:
            while os.getppid() == parent:
                time.sleep(0.5)
        os._exit(1)

    if watches:
        threading.Thread(target=watch, daemon=True).start()


def report_stacks_to(descriptor: int, progress: Any) -> None:
    def answer() -> None:
        while not progress[STACK_WANTED]:
            time.sleep(0.2)
        faulthandler.dump_traceback(descriptor)

    faulthandler.enable(descriptor, all_threads=False)
    if sys.platform == "win32":
        threading.Thread(target=answer, daemon=True).start()
    else:
        faulthandler.register(_stack_signal(), descriptor, all_threads=True)


def keep_freed_memory() -> None:
    """Otherwise glibc returns each sample's temporaries to the system, and faults them in again."""
    if LINUX and hasattr(libc(), "mallopt"):
        libc().mallopt(_M_MMAP_THRESHOLD, 8 * MiB)
        libc().mallopt(_M_TRIM_THRESHOLD, 16 * MiB)


def files_open_for_reading() -> list[tuple[int, int]]:
    """Their descriptors and positions. A forked child would share each position with its parent."""
    if not LINUX:
        return []
    import fcntl

    found = []
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            reading = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
            if descriptor > 2 and reading and stat.S_ISREG(os.fstat(descriptor).st_mode):
                found.append((descriptor, os.lseek(descriptor, 0, os.SEEK_CUR)))
    return found


def reopen(files: list[tuple[int, int]]) -> None:
    """Give this process its own position in each, so that a zip archive opened earlier reads rightly."""
    for descriptor, position in files:
        with contextlib.suppress(OSError):
            if stat.S_ISREG(os.fstat(descriptor).st_mode):
                own = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
                os.lseek(own, position, os.SEEK_SET)
                os.dup2(own, descriptor, os.get_inheritable(descriptor))
                os.close(own)


class MemoryWatch:
    """Measures what tasks allocate and free again, and caps what the next may add."""

    def __init__(self, headroom: int) -> None:
        self._headroom = headroom
        self._resident = 0
        if LINUX:
            import resource

            self._inherited = resource.getrlimit(resource.RLIMIT_DATA)

    def lift_cap(self) -> None:
        if LINUX:
            import resource

            resource.setrlimit(resource.RLIMIT_DATA, self._inherited)

    def measure(self) -> int:
        """The scratch since the last call."""
        if not LINUX:
            return 0
        import resource

        with open("/proc/self/status", "rb") as file:
            status = file.read()
        peak, resident, data = (_field(status, name) for name in (b"VmHWM:", b"VmRSS:", b"VmData:"))
        soft, hard = self._inherited
        cap = data + self._headroom
        resource.setrlimit(resource.RLIMIT_DATA, (cap if soft < 0 else min(cap, soft), hard))
        before, self._resident = self._resident, resident
        with contextlib.suppress(OSError), open("/proc/self/clear_refs", "wb", buffering=0) as file:
            file.write(b"5")  # resets the peak
        return max(peak - max(before, resident), 0)


def _field(status: bytes, name: bytes) -> int:
    words = status.partition(name)[2].split(None, 1)
    return int(words[0]) << 10 if words else 0
