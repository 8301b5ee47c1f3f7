"""Worker processes: what they contain, what they cost, and that none is left behind."""

import collections
import faulthandler
import gc
import os
import random
import signal
import sys
import threading
import time
import traceback

import numpy as np
import psutil
import pytest
from support import (
    EMULATOR,
    PATIENCE,
    MiB,
    finish,
    kill_if_there,
    linux_only,
    measures_memory,
    notes,
    run_command,
    run_script,
    start_script,
    wait_until,
    worker_processes,
)

import headrace as hr

pytestmark = pytest.mark.usefixtures("no_process_is_left")

Pair = collections.namedtuple("Pair", "x y")


def loader_of(plan, **options):
    return hr.Loader(plan, **{"executor": "processes", "workers": 2} | options)


def error_of(plan, error_type, **options):
    delivered = []
    with pytest.raises(error_type) as caught, loader_of(plan, **options) as loader:
        delivered.extend(np.asarray(batch).tolist() for batch in loader)
    return delivered, caught.value


def test_closures_and_local_classes_keep_their_identity():
    class Tagged(Pair):
        pass

    offset = 10
    with loader_of(
        hr.Pipeline([Pair(1, 2)]).map(lambda pair: (pair, Tagged(pair.x + offset, os.getpid())))
    ) as loader:
        ((pair, tagged),) = loader
    assert (type(pair), type(tagged), tagged.x) == (Pair, Tagged, 11)
    assert tagged.y != os.getpid()


def test_a_script_needs_no_main_guard_and_may_have_no_file():
    source = (
        "import headrace as hr; print('once'); K = 3\n"
        "def scale(x): return x * K\n"
        "print(list(hr.Loader(hr.Pipeline(range(3)).map(scale), executor='processes', workers=2)))"
    )
    result = run_command("-c", source)
    assert (result.stdout, result.stderr) == ("once\n[0, 3, 6]\n", "")


def test_global_generators_are_reseeded_for_every_sample():
    plan = hr.Pipeline(range(12)).map(lambda _: (random.random(), np.random.rand())).batch(3)
    with loader_of(plan, workers=1) as one, loader_of(plan, workers=3) as three:
        first, second = np.array(list(one)), np.array(list(one))
        assert (np.array(list(three)) == first).all()
    assert len({*first.flat, *second.flat}) == 48


class NeedsTwo(Exception):
    def __init__(self, what, why):
        super().__init__(f"{what} because {why}")
        self.why = why


@pytest.mark.parametrize(
    "make_error",
    [
        lambda: NeedsTwo(5, "it is bad"),
        lambda: FileNotFoundError(2, "gone", "a.jpg"),
        lambda: KeyError(threading.Lock),
    ],
)
def test_the_users_exception_arrives_with_its_type_and_traceback(make_error):
    def fails_here(x):
        if x == 5:
            raise make_error()
        return x

    expected = make_error()
    delivered, error = error_of(hr.Pipeline(range(9)).map(fails_here).batch(2), type(expected))
    assert (delivered, str(error)) == ([[0, 1], [2, 3]], str(expected))
    assert vars(expected).items() <= vars(error).items()
    assert "map 1 (fails_here) failed on index 5" in notes(error)
    assert "in fails_here\n    raise make_error()" in "".join(traceback.format_exception(error))


def test_an_exception_that_cannot_be_pickled_keeps_its_type():
    def fail(_):
        raise NeedsTwo("it", threading.Lock())

    assert "it because <unlocked" in str(error_of(hr.Pipeline([0]).map(fail), NeedsTwo)[1])


@pytest.mark.parametrize(
    ("plan", "words"),
    [
        (hr.Pipeline(range(300)).map(lambda x: threading.Lock() if x == 250 else x), "sending it from"),
        (hr.Pipeline([*range(250), threading.Lock()]).map(lambda x: x), "passing it to"),
    ],
)
def test_a_sample_that_cannot_be_pickled_is_named(plan, words):
    delivered, error = error_of(plan, TypeError)
    assert delivered == list(range(250))
    assert words in notes(error)
    assert "index 250" in notes(error)


def test_a_function_that_cannot_be_pickled_is_named():
    lock = threading.Lock()

    def holds_a_lock(x):
        return lock and x

    _, error = error_of(hr.Pipeline([0]).map(abs).map(holds_a_lock), TypeError)
    assert "map 2 (holds_a_lock) cannot be sent" in notes(error)


def aborts_here(x):
    if x == 5:
        faulthandler._sigabrt()  # without a core file or a dialog
    return x


def hangs_here(x):
    while x == 5:
        pass
    return x


def hoards_here(x):
    hoard = []
    while x == 5:
        hoard.append(np.empty(50 * MiB, np.uint8))
    return x


TROUBLES = pytest.mark.parametrize(
    ("trouble", "error_type", "words"),
    [
        (aborts_here, RuntimeError, "exited with status" if sys.platform == "win32" else "SIGABRT"),
        (hangs_here, TimeoutError, "no result"),
        pytest.param(
            *(hoards_here, MemoryError, ""),
            marks=pytest.mark.skipif(sys.platform != "linux" or bool(EMULATOR), reason="needs RLIMIT_DATA"),
        ),
    ],
)


@TROUBLES
def test_a_dead_stuck_or_runaway_worker_names_its_sample_and_stack(trouble, error_type, words):
    delivered, error = error_of(
        hr.Pipeline(range(12)).map(trouble).batch(4), error_type, timeout=PATIENCE, memory="64MiB"
    )
    assert delivered == [[0, 1, 2, 3]]
    assert f"map 1 ({trouble.__name__}) failed on index 5" in notes(error)
    assert words in str(error)
    assert f"in {trouble.__name__}" in f"{error}{error.__cause__}"


@TROUBLES
@pytest.mark.parametrize(
    "finish", [lambda p: p.batch(4), lambda p: p.batch(4, collate=np.array), lambda p: p]
)
def test_under_drop_the_worker_restarts(trouble, error_type, words, finish):
    plan = finish(hr.Pipeline(range(12)).map(trouble))
    with loader_of(plan, workers=1, timeout=PATIENCE, on_error="drop", memory="64MiB") as loader:
        assert np.hstack(list(loader)).tolist() == [0, 1, 2, 3, 4, 6, 7, 8, 9, 10, 11]
        assert [(failure.index, isinstance(failure.error, error_type)) for failure in loader.failures] == [
            (5, True)
        ]


def test_a_collate_that_kills_its_worker_is_named():
    _, error = error_of(hr.Pipeline(range(4)).batch(2, collate=lambda _: os._exit(3)), RuntimeError)
    assert "exited with status 3" in str(error)
    assert "collate failed on the batch that starts with index 0" in notes(error)


@linux_only
def test_killing_workers_at_random_moments_loses_and_leaks_nothing():
    """Forty rounds. The drop-ins, whose forks restart sooner, have the other 160."""

    def work(x):
        time.sleep(0.0005)
        return {"id": x, "data": np.full(20_000, x + hr.rng().random())}

    numbers = hr.Pipeline(range(48)).shuffle().map(work)
    plans = (
        numbers.batch(6),
        numbers.batch(6).map(dict),
        numbers,
        hr.Stream(lambda: range(48)).map(work).batch(6),
    )
    descriptors, others = psutil.Process().num_fds(), worker_processes()
    for number, plan in enumerate(plans):
        with loader_of(plan, memory="16MiB") as loader:
            inline = hr.Loader(plan, executor="inline")
            next(iter(loader)), next(iter(inline))
            for seed in range(10 * number, 10 * number + 10):
                pick, victims = random.Random(seed), [p for p in worker_processes() if p not in others]
                killer = threading.Timer(pick.uniform(0, 0.03), kill_if_there, [pick.choice(victims)])
                killer.start()
                found = [(np.ravel(b["id"]).tolist(), b["data"].sum()) for b in loader]
                killer.join()
                assert found == [(np.ravel(b["id"]).tolist(), b["data"].sum()) for b in inline], seed
            assert not loader.failures
        assert loader.stats().held_bytes == 0
    del loader
    gc.collect()
    assert seed == 39
    assert psutil.Process().num_fds() <= descriptors


TREE = """
    def tree():
        own = psutil.Process()
        return sum(process.memory_full_info().pss for process in (own, *own.children()))

    class Watch(threading.Thread):
        peak, daemon = 0, True
        def run(self):
            while True:
                try: self.peak = max(self.peak, tree())
                except psutil.Error: pass
                time.sleep(0.01)
"""


@measures_memory
def test_concurrency_drops_when_scratch_would_not_fit(tmp_path):
    script = """
    import os

    os.mkdir("running")

    def greedy(x):
        scratch, most = np.ones(400_000_000, np.uint8), 0
        open(f"running/{x}", "w").close()
        # The first batch runs alone. The others wait for company, so that no timing can hide it.
        for look in range(1000):
            if (most := max(most, len(os.listdir("running")))) > 1:
                open("met", "w").close()
            if look >= 10 and (x < 2 or os.path.exists("met")):
                break
            time.sleep(0.01)
        os.remove(f"running/{x}")
        return most, scratch[:1000].copy()

    plan = hr.Pipeline(range(8)).map(greedy).batch(2)
    with hr.Loader(plan, executor="processes", workers=4, memory="1GiB") as loader:
        at_once = max(int(batch[0].max()) for batch in loader)
    answer(at_once=at_once, counted=loader.stats().peak_bytes)
    """
    figures = run_script(tmp_path, script)
    assert figures["at_once"] == 2
    assert 380 * MiB < figures["counted"] <= 1024 * MiB


@measures_memory
@pytest.mark.parametrize(
    "plan", ["big.batch(8)", "big.batch(8, collate=np.stack)", "big", "slices.batch(64)"]
)
def test_the_process_tree_stays_within_the_budget(tmp_path, plan):
    script = f"""
    big = hr.Pipeline(range(200)).map(lambda x: np.full(MiB // 8, x))
    slices = hr.Pipeline(range(200)).map(lambda x: np.full(MiB, x)[:10])
    with hr.Loader(hr.Pipeline(range(9)).map(abs), executor="processes", workers=2) as idle:
        list(idle), time.sleep(1)
        interpreters = tree()
    watch, loader = Watch(), hr.Loader({plan}, executor="processes", workers=2, memory="40MiB")
    watch.start()
    for step, batch in enumerate(loader):
        time.sleep(0.5 * (step == 1))
    answer(growth=watch.peak - interpreters, counted=loader.stats().peak_bytes)
    """
    figures = run_script(tmp_path, TREE + script)
    assert figures["counted"] <= 40 * MiB
    assert figures["growth"] < (40 + 2 * 8 + 2 * 16) * MiB  # the user's batches, and what malloc keeps


@measures_memory
def test_five_million_records_stay_flat_and_are_not_copied_to_workers(tmp_path):
    script = """
    from headrace.sources.records import ImageRecords
    records = ImageRecords("/data")
    for i in range(5_000_000):
        records.paths.append("images/0000000.jpg")
    plan = hr.Pipeline(records).shuffle().map(lambda record: len(record["path"])).batch(500)
    before, after = tree(), []
    with hr.Loader(plan, executor="processes", workers=2) as loader:
        for epoch in range(3):
            for step, batch in zip(range(40), loader): pass
            after.append(tree())
    answer(first=after[0] - before, later=after[2] - after[0])
    """
    figures = run_script(tmp_path, TREE + script)
    assert figures["first"] < 100 * MiB
    assert figures["later"] < 8 * MiB


@measures_memory
def test_short_epochs_abandoned_iterators_and_kept_batches_leave_everything_flat(tmp_path):
    script = """
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    plan = hr.Pipeline(range(16)).shuffle().map(lambda x: (np.full(20_000, x), x)).batch(4)
    loader, labels = hr.Loader(plan, memory="8MiB", executor="processes", workers=2), []

    def exercise(epochs, abandoned):
        for _ in range(epochs): labels.extend(batch[1] for batch in loader)
        for _ in range(abandoned): next(iter(loader))
        deadline = time.time() + 20
        while threading.active_count() > 1 and time.time() < deadline: time.sleep(0.01)
        own = psutil.Process()
        return tree(), threading.active_count(), own.num_fds(), len(own.children())

    before, after = exercise(30, 100), exercise(300, 1000)
    answer(before=before, after=after, kept=len([batch for _ in range(80) for batch in loader]))
    """
    figures = run_script(tmp_path, TREE + script)
    assert figures["after"][0] - figures["before"][0] < 16 * MiB
    assert figures["after"][1:] == figures["before"][1:]
    assert figures["kept"] == 320


@linux_only
def test_large_batches_need_nothing_of_dev_shm():
    before = psutil.disk_usage("/dev/shm").used
    with loader_of(hr.Pipeline(range(120)).map(lambda x: np.full(MiB, x, np.uint8)).batch(40)) as loader:
        batches = list(loader)
        assert psutil.disk_usage("/dev/shm").used - before < 20 * MiB
    assert [batch[-1, -1] for batch in batches] == [39, 79, 119]


ENDLESS = """
    def work(x):
        time.sleep(1000 if x == 40 else 0.001)
        return x

    plan = hr.Pipeline(range(10**6)).map(work).batch(4)
    loader = hr.Loader(plan, executor="processes", on_error="drop", workers=2)
    import signal
    def save(*_):
        time.sleep(0.5)
        answer(position=loader.state_dict()["position"], failures=len(loader.failures))
        sys.exit(0)
    signal.signal(signal.SIGTERM, save)
    for batch in loader:
        print(batch[0], flush=True)
        while not os.path.exists("counted"): time.sleep(0.01)
        assert batch[0] < 36 or sys.argv[1] != "raises"
"""


@linux_only
@pytest.mark.parametrize("ending", ["raises", "SIGINT", "SIGTERM", "SIGKILL"])
def test_however_the_parent_ends_no_worker_is_left(tmp_path, ending):
    child = start_script(tmp_path, ENDLESS, ending, start_new_session=True)
    child.stdout.readline()
    assert wait_until(lambda: len(psutil.Process(child.pid).children(recursive=True)) == 3)
    workers = psutil.Process(child.pid).children(recursive=True)  # with the server that forks them
    (tmp_path / "counted").touch()
    while child.stdout.readline() != "36\n":
        assert child.poll() is None
    if ending != "raises":
        time.sleep(0.1)
        for process in [child] + workers * (ending != "SIGKILL"):
            process.send_signal(getattr(signal, ending))
    out, errors = finish(child, timeout=30)
    assert wait_until(lambda: not any(w.is_running() and w.status() != psutil.STATUS_ZOMBIE for w in workers))
    if ending == "SIGTERM":
        assert (out, errors) == ('{"position": 40, "failures": 0}\n', "")


class DiesOnArrival:
    def __call__(self, x):
        return x

    def __reduce__(self):
        return os._exit, (9,)


@pytest.mark.parametrize("finish", [lambda p: p.batch(2), lambda p: p])
def test_workers_that_cannot_start_are_an_error_under_any_policy(finish):
    plan = finish(hr.Pipeline(range(4)).map(DiesOnArrival()))
    delivered, error = error_of(plan, RuntimeError, workers=1, on_error="drop")
    assert (delivered, "exited with status 9" in str(error)) == ([], True)
