"""Worker processes as Windows and macOS have them. On Linux, these run with macOS's parts."""

import gc
import os
import socket
import sys
import time

import numpy as np
import psutil
import pytest
from support import PATIENCE, MiB, finish, notes, photo, plain, run_script, save, start_script, wait_until

import headrace as hr
from headrace.engine.execute.processes import pool
from headrace.engine.memory.buffers import lease_of
from headrace.engine.memory.shared_file import TemporaryFile
from headrace.vision import Load, RandomResizedCrop

AS_ON_MACOS = """
if sys.platform == "linux":
    from headrace.engine.execute.processes import pool
    from headrace.engine.memory.shared_file import TemporaryFile
    pool.CAN_FORK, pool.new_shared_memory = False, TemporaryFile
"""


@pytest.fixture(autouse=True)
def as_on_macos(monkeypatch, no_process_is_left):
    if sys.platform == "linux":
        monkeypatch.setattr(pool, "CAN_FORK", False)
        monkeypatch.setattr(pool, "new_shared_memory", TemporaryFile)


def test_batches_of_changing_sizes_come_through_shared_memory_that_stays_small():
    plan = (
        hr.Pipeline(range(240)).map(lambda x: np.full(20_000 + x // 4 * 1500, x + hr.rng().random())).batch(4)
    )
    with hr.Loader(plan, workers=2, memory="16MiB") as loader:
        for batch, expected in zip(loader, hr.Loader(plan, executor="inline"), strict=True):
            assert np.array_equal(batch, expected) and lease_of(batch).block.offset is not None
        if sys.platform != "win32":
            # Each of three sizes of range may hold up to twice the budget. Without reuse it is about 170.
            assert os.fstat(loader._resources.pool.shared.address).st_size < 110 * MiB
        kept = list(loader)
    gc.collect()
    assert [int(batch[-1, -1]) for batch in kept] == list(range(3, 240, 4))


def test_workers_share_the_jpeg_index(tmp_path):
    files = hr.Pipeline([save(tmp_path / f"{n}.jpg", photo(300, 400, n)) for n in range(8)])
    plan = files.map(Load(RandomResizedCrop(32, scale=(0.1, 0.3)))).batch(4)
    with hr.Loader(plan, executor="processes", workers=1) as loader:
        inline = hr.Loader(plan, executor="inline")
        assert plain([list(loader), list(loader)]) == plain([list(inline), list(inline)])
        assert loader.stats().index_bytes > 0


def crashes_here(x):
    if x == 5:
        import faulthandler

        faulthandler._sigabrt()  # without a core file or a dialog
    return x


def sleeps_here(x):
    time.sleep(1000 if x == 5 else 0)
    return x


@pytest.mark.parametrize(
    ("trouble", "error_type"), [(crashes_here, RuntimeError), (sleeps_here, TimeoutError)]
)
def test_a_dead_or_stuck_worker_names_its_sample_and_stack(trouble, error_type):
    with pytest.raises(error_type, match=f"in {trouble.__name__}") as caught:
        list(hr.Loader(hr.Pipeline(range(12)).map(trouble).batch(4), workers=1, timeout=PATIENCE))
    assert "failed on index 5" in notes(caught.value)


def test_a_default_timeout_for_sockets_does_not_reach_the_pipes():
    socket.setdefaulttimeout(5)
    try:
        plan = hr.Pipeline([bytes(4 * MiB)] * 2).map(lambda data: data + b"x")
        assert list(map(len, hr.Loader(plan, workers=1))) == [4 * MiB + 1] * 2
    finally:
        socket.setdefaulttimeout(None)


def test_workers_end_when_their_parent_is_killed(tmp_path):
    script = """
work = lambda x: time.sleep(1000 * x) or os.getpid()
for batch in hr.Loader(hr.Pipeline(range(4)).map(work).batch(1), workers=1):
    print(batch[0], flush=True)
"""
    parent = start_script(tmp_path, AS_ON_MACOS + script)
    worker = psutil.Process(int(parent.stdout.readline()))
    parent.kill()
    finish(parent)
    assert wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
def test_a_batch_stays_valid_in_a_forked_child(tmp_path):
    script = """
plan = hr.Pipeline(range(40)).map(lambda x: np.full(30_000, x)).batch(2)
batches = iter(hr.Loader(plan, memory="2MiB", workers=1))
held, (reader, writer) = next(batches), os.pipe()
if not (pid := os.fork()):
    os._exit(0 if os.read(reader, 1) and np.unique(held).tolist() == [0, 1] else 1)
held += 7
del held
last = [int(batch.max()) for batch in batches][-1]
os.write(writer, b"x")
answer(last=last, child=os.waitpid(pid, 0)[1])
"""
    assert run_script(tmp_path, AS_ON_MACOS + script) == {"last": 39, "child": 0}
