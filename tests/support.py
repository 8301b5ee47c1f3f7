"""Helpers that several test files share."""

import contextlib
import io
import json
import os
import subprocess
import sys
import tarfile
import textwrap
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image

KiB, MiB = 1 << 10, 1 << 20
ROOT = Path(__file__).parent.parent

# "qemu" or "wine", under `make test-platforms`.
EMULATOR = os.environ.get("HEADRACE_TEST_EMULATOR")
# Tests that wait give an emulator that many times as long.
PATIENCE = 10 if EMULATOR else 1

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's own calls")
measures_memory = pytest.mark.skipif(
    sys.platform != "linux" or bool(EMULATOR),
    reason="reads Linux's memory figures",
)

# Children measure themselves, and die rather than take the machine with them.
PRELUDE = """
import json, os, signal, sys, threading, time
import numpy as np, psutil
import headrace as hr

MiB = 1 << 20
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs inherit it as ignored

def status(field):
    with open("/proc/self/status") as lines:
        return next(int(line.split()[1]) << 10 for line in lines if line.startswith(field))

def resident(): return status("VmRSS")
def peak(): return status("VmHWM")
def answer(**figures): print(json.dumps(figures), flush=True)

if sys.platform == "linux":
    import resource
    resource.setrlimit(resource.RLIMIT_DATA, (6 << 30, 6 << 30))
"""


def start_script(folder, source, *arguments, **options):
    script = Path(folder) / "script.py"
    script.write_text(PRELUDE + textwrap.dedent(source))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, script, *map(str, arguments)], cwd=folder, **pipes, **options)


def finish(child, timeout=150):
    try:
        return child.communicate(timeout=timeout * PATIENCE)
    finally:
        child.kill()


def run_script(folder, source, *arguments, **options):
    """What the script passed to `answer`."""
    child = start_script(folder, source, *arguments, **options)
    out, errors = finish(child)
    assert child.returncode == 0, errors
    return json.loads(out.splitlines()[-1])


def run_command(*arguments, cwd=None, env=None):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=os.environ | (env or {}))


def headrace_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("headrace")]


def worker_processes():
    """This process's children, except multiprocessing's own lasting helpers."""
    found = []
    for child in psutil.Process().children():
        try:
            command = str(child.cmdline())
        except psutil.ZombieProcess:
            command = ""
        except psutil.NoSuchProcess:
            continue
        if "resource_tracker" not in command and "forkserver" not in command:
            found.append(child)
    return found


def kill_if_there(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        process.kill()


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds * PATIENCE
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.005)
    return condition()


def plain(nest):
    """A copy that == compares exactly, types and dtypes included."""
    if isinstance(nest, dict):
        return {key: plain(value) for key, value in nest.items()}
    if isinstance(nest, (list, tuple)):
        return type(nest).__name__, [plain(value) for value in nest]
    if isinstance(nest, np.ndarray):
        return str(nest.dtype), nest.shape, nest.tobytes()
    return nest


def notes(error):
    return "\n".join(getattr(error, "__notes__", ()))


def photo(height, width, seed=0):
    """Smooth colour with some grain, which compresses and resamples as a photo does."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(0, 256, (6, 6, 3), np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC), np.int16)
    return np.clip(smooth + rng.integers(-12, 13, (height, width, 3), np.int16), 0, 255).astype(np.uint8)


def tone(seconds, rate=16000, hertz=440):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(int(seconds * rate)) / rate)


def save(path, pixels, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return str(path)


def pack(path, files, mode="w", format=tarfile.PAX_FORMAT):
    """A tar archive of (name, content) pairs."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode, format=format) as archive:
        for name, content in files:
            entry = tarfile.TarInfo(name)
            entry.size, entry.mtime = len(content), 0.5
            archive.addfile(entry, io.BytesIO(content))
    return str(path)


def write_shards(folder, lengths, size=100):
    """Each sample's label is its number."""
    numbers = iter(range(sum(lengths)))
    for shard, length in enumerate(lengths):
        own = [next(numbers) for _ in range(length)]
        samples = [((f"{n}.jpg", np.random.default_rng(n).bytes(size)), (f"{n}.cls", b"%d" % n)) for n in own]
        pack(Path(folder) / f"{shard:02}.tar", [file for sample in samples for file in sample])


def largest_difference(a, b):
    a, b = np.asarray(a), np.asarray(b)
    assert a.shape == b.shape
    return np.abs(a.astype(float) - b).max()
