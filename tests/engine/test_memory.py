"""The budget, judged by the operating system's figures wherever a child process can give them."""

import dataclasses
import gc
import os
import re
import threading
import time

import numpy as np
import psutil
import pytest
from support import MiB, linux_only, measures_memory, photo, run_script, save, wait_until

import headrace as hr
from headrace import vision
from headrace.core import host
from headrace.core.sizes import parse_size
from headrace.engine.memory.buffers import lease_of


def megabyte(x):
    return np.full(MiB // 8, x, np.int64)


@measures_memory
@pytest.mark.parametrize("pause", [0, 0.3])
def test_case_a_stays_under_its_cap(tmp_path, pause):
    for i in range(8):
        save(tmp_path / f"{i}.jpg", photo(375, 500, i))
    (tmp_path / "train.list").write_text("".join(f"{i % 8}.jpg\t{i % 10}\n" for i in range(40_000)))
    script = """
    from headrace.vision import *
    ops = Resize((250, 250), filter="lanczos"), Flip(), Flip(vertical=True), Rotate(3), RandomCrop(224)
    plan = hr.sources.image_list("train.list").shuffle().map(Load(*ops, Normalize(0, 1, bgr=True))).batch(64)
    loader = hr.Loader(plan, memory="256MiB", workers=4)
    for step, batch in zip(range(14), loader):
        time.sleep(float(sys.argv[1]) * (step % 4 == 0) * 3)
    answer(peak=peak(), counted=loader.stats().peak_bytes)
    """
    figures = run_script(tmp_path, script, pause)
    assert figures["counted"] <= 256 * MiB
    assert figures["peak"] < 384 * MiB


@linux_only
@pytest.mark.parametrize(
    "plan",
    [
        "numbers.map(big).batch(8)",
        "numbers.map(big).batch(8, collate=np.stack)",
        "numbers.map(big).batch(8).map(lambda batch: batch + 1)",
        "numbers.map(big)",
        "numbers.map(lambda x: np.full(8 * MiB // 8, x)[:10]).batch(64, collate=list)",
        "hr.Stream(lambda: map(big, range(400))).shuffle(300).batch(8)",
        "numbers.map(big).filter(lambda x: True).batch(8)",
    ],
)
def test_the_process_grows_by_no_more_than_the_budget_and_the_users_batch(tmp_path, plan):
    # What malloc keeps of the user's own arrays is outside the guarantee, and differs from run to run.
    figures = growth_under(tmp_path, plan, MALLOC_MMAP_THRESHOLD_="131072")
    assert figures["counted"] <= 40 * MiB
    assert figures["growth"] < (40 + 2 * 8 + 8) * MiB


@linux_only
def test_what_malloc_keeps_does_not_grow_with_the_data(tmp_path):
    plan = "numbers.map(big).batch(8, collate=np.stack).map(lambda batch: batch + 1)"
    assert growth_under(tmp_path, plan)["growth"] < 400 * MiB / 3


def growth_under(folder, plan, **variables):
    script = f"""
    big, numbers = lambda x: np.full(MiB // 8, x), hr.Pipeline(range(400))
    before = resident()
    loader = hr.Loader({plan}, memory="40MiB", workers=2)
    for step, batch in enumerate(loader):
        time.sleep(0.3 * (step == 1))
    answer(growth=peak() - before, counted=loader.stats().peak_bytes)
    """
    return run_script(folder, script, env=os.environ | variables)


@measures_memory
def test_records_cost_little_more_than_their_text_and_epochs_add_nothing(tmp_path):
    (tmp_path / "train.list").write_text("".join(f"images/{i:08d}.jpg {i % 10}\n" for i in range(400_000)))
    script = """
    with open("one.list", "w") as file:
        file.write("a.jpg 0")
    hr.sources.image_list("one.list")  # its imports are no records
    before = resident()
    records = hr.sources.image_list("train.list")
    opened, loader, after = peak(), hr.Loader(hr.Pipeline(range(5_000_000)).shuffle().batch(1000)), []
    for epoch in range(3):
        for step, batch in zip(range(300), loader):
            pass
        after.append(resident())
    answer(records=opened - before, first=after[0] - opened, later=after[2] - after[0])
    """
    figures = run_script(tmp_path, script)
    assert figures["records"] < 400_000 * (19 + 20) * 1.5
    assert figures["first"] < 16 * MiB
    assert figures["later"] < 4 * MiB


@measures_memory
def test_short_epochs_and_abandoned_iterators_leave_everything_flat(tmp_path):
    script = """
    plan = hr.Pipeline(range(16)).shuffle().map(lambda x: np.full(20_000, x)).batch(4)
    loader = hr.Loader(plan, memory="8MiB")

    def exercise(epochs, abandoned):
        for _ in range(epochs): list(loader)
        for _ in range(abandoned): next(iter(loader))
        deadline = time.time() + 20
        while threading.active_count() > 1 and time.time() < deadline: time.sleep(0.01)
        return resident(), threading.active_count(), psutil.Process().num_fds()

    answer(before=exercise(30, 100), after=exercise(300, 1000))
    """
    figures = run_script(tmp_path, script)
    assert figures["after"][0] - figures["before"][0] < 10 * MiB
    assert figures["after"][1:] == figures["before"][1:]


@measures_memory
def test_keeping_every_label_pins_no_image_and_no_descriptor(tmp_path):
    save(tmp_path / "a.jpg", photo(64, 64))
    script = """
    from headrace.vision import *
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    plan = hr.Pipeline([{"path": "a.jpg", "label": 1}] * 2400).map(Load(Resize(224), Normalize())).batch(4)
    before = resident()
    loader = hr.Loader(plan, memory="16MiB")
    labels = [batch["label"] for batch in loader]
    answer(growth=peak() - before, batches=len(labels), users=loader.stats().user_bytes)
    """
    figures = run_script(tmp_path, script)
    assert figures["batches"] == 600
    assert figures["growth"] < 32 * MiB
    assert figures["users"] == 2400 * 8


def test_batches_and_slices_of_them_stay_valid():
    with hr.Loader(hr.Pipeline(range(60)).map(megabyte).batch(2), memory="8MiB") as loader:
        kept = [batch[1, ::1000] for batch in loader]
        assert loader.stats().user_bytes == 60 * MiB
    assert [set(row) for row in kept] == [{x} for x in range(1, 60, 2)]
    del kept
    assert loader.stats().user_bytes == 0


def test_large_samples_that_take_no_time_to_make_still_go_into_the_batchs_buffer():
    ready = np.ones(MiB // 32)
    loader = hr.Loader(hr.Pipeline(range(400)).map(lambda _: ready).batch(4), executor="inline")
    assert all(lease_of(batch) for batch in loader)


def test_a_short_last_batch_takes_the_place_of_an_idle_buffer():
    def peak(length):
        with hr.Loader(hr.Pipeline(range(length)).map(megabyte).batch(4), executor="inline") as loader:
            assert sum(map(len, loader)) == length
            return loader.stats().peak_bytes

    assert peak(23) == peak(20)


@measures_memory
def test_the_copy_of_a_shared_batch_that_was_held_over_a_fork_is_freed_with_it(tmp_path):
    script = """
    plan = hr.Pipeline(range(2)).map(lambda x: np.full(1 << 21, x)).batch(2)
    (held,) = loader = hr.Loader(plan, executor="processes", workers=1, memory="1GiB")
    os.waitpid(os.fork() or os._exit(0), 0)
    before = resident()
    del held
    answer(freed=before - resident())
    """
    assert run_script(tmp_path, script)["freed"] > 30 * MiB


def test_buffers_of_several_shapes_are_each_recycled():
    plan = hr.Pipeline(range(120)).map(lambda x: np.zeros(20_000 + x // 2 % 3 * 1000)).batch(2)
    blocks = {lease_of(batch).block for batch in hr.Loader(plan, executor="inline")}
    assert len(blocks) == 3


def test_buffers_are_recycled():
    loader = hr.Loader(hr.Pipeline(range(40)).map(megabyte).batch(2), executor="inline")
    assert len({batch.ctypes.data for batch in loader}) <= 3


@pytest.mark.parametrize("workers", [0, 3])
@pytest.mark.parametrize(
    "plan",
    [
        hr.Pipeline(range(32)).map(megabyte).batch(16),
        hr.Pipeline(range(32)).map(megabyte).batch(16, collate=np.stack),
        hr.Stream(lambda: map(megabyte, range(32))).shuffle(4).batch(16),
    ],
)
def test_a_batch_that_cannot_fit_says_what_would(plan, workers):
    with pytest.raises(hr.BudgetError, match=r"a batch of 16 needs .* \([\d,]+ bytes\)") as caught:
        list(hr.Loader(plan, memory="8MiB", workers=workers, on_error="drop"))
    assert caught.value.needed >= 16 * MiB
    advice = re.search(r'memory="(\w+)"', str(caught.value))[1]
    assert len(list(hr.Loader(plan, memory=advice, workers=workers))) == 2


def test_a_budget_of_just_one_batch_works():
    loader = hr.Loader(hr.Pipeline(range(40)).map(megabyte).batch(4), memory=4 * MiB + 8192, workers=4)
    assert [batch[0, 0] for batch in loader] == list(range(0, 40, 4))
    assert loader.stats().peak_bytes <= 4 * MiB + 8192


def test_samples_that_suddenly_grow_are_not_prefetched_by_the_hundred():
    loader = hr.Loader(hr.Pipeline(range(3100)).map(lambda x: megabyte(x) if x >= 3000 else x), memory="6MiB")
    assert sum(1 for _ in loader) == 3100
    assert loader.stats().peak_bytes <= 6 * MiB


def test_prefetched_batches_give_way_to_an_image_that_needs_the_room(tmp_path):
    small, large = save(tmp_path / "s.jpg", photo(32, 32)), save(tmp_path / "l.jpg", photo(1500, 1500))
    overtaken = threading.Event()

    def choose(x):
        if x == 7:  # a third batch may have to wait for room
            overtaken.set()
        return large if x == 3 and overtaken.wait(10) else small

    load = vision.Load(vision.Resize(256), vision.Normalize(), full_decode=True)
    plan = hr.Pipeline(range(16)).map(choose).map(load).batch(4)
    loader = hr.Loader(plan, memory="12MiB", workers=4, executor="threads")
    assert [batch["image"].tobytes() for batch in loader] == [batch["image"].tobytes() for batch in plan]
    assert loader.stats().peak_bytes <= 12 * MiB


def test_an_image_too_large_to_decode_in_the_budget_is_a_failure_of_that_sample(tmp_path):
    paths = [
        save(tmp_path / "s.png", photo(32, 32)),
        save(tmp_path / "l.png", np.zeros((2000, 2000), np.uint8)),
    ]
    loader = hr.Loader(
        hr.Pipeline(paths).map(vision.Load(vision.Resize(32))).batch(2), memory="4MiB", on_error="drop"
    )
    assert [batch["path"] for batch in loader] == [paths[:1]]
    assert re.search(r"l.png.*BudgetError: decoding this sample .* bytes", str(loader.failures[0]))


def test_loaders_without_a_budget_share_one_and_the_idle_one_gives_way(monkeypatch):
    monkeypatch.setenv("HEADRACE_MEMORY", "13MiB")
    gc.collect()
    plan = hr.Pipeline(range(80)).map(megabyte).batch(4)
    with hr.Loader(plan) as train, hr.Loader(plan) as test:
        paused = iter(train)
        next(paused)
        assert wait_until(lambda: train.stats().held_bytes >= 12 * MiB)
        for batch in test:
            del batch
            time.sleep(0.01)
            assert train.stats().held_bytes + test.stats().held_bytes <= 13 * MiB
        assert train.stats().held_bytes < 5 * MiB
        assert [batch[0, 0] for batch in paused] == list(range(4, 80, 4))


@pytest.fixture
def machine(tmp_path, monkeypatch):
    for name in (
        "LOCAL_WORLD_SIZE",
        "PADDLE_LOCAL_SIZE",
        "OMPI_COMM_WORLD_LOCAL_SIZE",
        "SLURM_NTASKS_PER_NODE",
    ):
        monkeypatch.delenv(name, raising=False)

    def lay_out(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return tmp_path

    return lay_out


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/", {"memory.max": "2000000000\n"}),
        ("0::/pods/a", {"pods/memory.max": "2000000000\n", "pods/a/memory.max": "max\n"}),
        ("4:memory:/job\n0::/", {"memory/job/memory.limit_in_bytes": "2000000000\n"}),
        ("4:memory:/docker/not-mounted-here", {"memory/memory.limit_in_bytes": "2000000000\n"}),
    ],
)
def test_the_default_budget_follows_the_cgroup_and_the_local_ranks(machine, monkeypatch, membership, limits):
    root = machine({"proc/self/cgroup": membership} | {f"sys/fs/cgroup/{k}": v for k, v in limits.items()})
    assert host.default_budget(root) == 500_000_000
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert host.default_budget(root) == 125_000_000


def test_without_a_cgroup_the_default_budget_follows_the_machine(machine):
    assert host.default_budget(machine({})) == psutil.virtual_memory().total // 4


def test_default_workers_follow_a_cpu_quota(machine):
    assert (
        host.default_workers(machine({"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "50000 100000"}))
        == 1
    )


@pytest.mark.parametrize(
    ("text", "size"),
    [("512MiB", 512 * MiB), ("1.5 gib", 1536 * MiB), ("2GB", 2 * 10**9), ("4096", 4096), (2e6, 2e6)],
)
def test_sizes(text, size):
    assert parse_size(text) == size


@dataclasses.dataclass(frozen=True)
class Boxed:
    row: np.ndarray


def test_views_of_a_large_array_are_charged_as_the_copies_that_they_become():
    large = np.zeros((4096, 1024))
    plans = (
        hr.Pipeline(range(64)).map(lambda i: Boxed(large[i])).batch(8, collate=lambda s: s[0].row),
        hr.Pipeline(range(64)).batch(8).map(lambda i: large[i[0] : i[-1]]),
    )
    for plan in plans:
        assert [batch.base for batch in hr.Loader(plan, memory="2MiB", executor="threads")] == [None] * 8


@measures_memory
def test_full_size_images_between_ops_are_in_the_budget(tmp_path):
    save(tmp_path / "a.jpg", np.zeros((3000, 4000, 3), np.uint8))
    script = """
    from headrace.vision import *
    load = Load(lambda image: time.sleep(0.1) or image, Resize((224, 224)))
    before = resident()
    for batch in hr.Loader(hr.Pipeline(["a.jpg"] * 16).map(load).batch(8), memory="128MiB", workers=8):
        pass
    answer(growth=peak() - before)
    """
    assert run_script(tmp_path, script)["growth"] < 140 * MiB
