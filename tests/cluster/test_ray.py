"""executor="ray" on a real cluster of two nodes."""

import ctypes
import json
import logging
import os
import pickle
import random
import threading
import time

import numpy as np
import pytest
from plans import PLANS, noisy, read
from support import ROOT, MiB, notes, photo, plain, run_command, run_script, save

import headrace as hr
from benchmarks import ray_cluster
from headrace import vision
from headrace.engine.execute.ray import transport as ray_transport
from headrace.engine.execute.ray.cluster import Cluster


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)
        with ray_cluster.cluster_of(2) as cluster:
            yield cluster


def on_ray(plan, **options):
    return hr.Loader(plan, executor="ray", **options)


def inline(plan, **options):
    return list(map(plain, hr.Loader(plan, executor="inline", **options)))


def node_here():
    import ray

    return ray.get_runtime_context().get_node_id()


def test_no_cluster_is_started_unasked(tmp_path):
    """First, since Ray would find the other tests' cluster among this machine's processes."""
    script = "import headrace as hr; hr.Loader(hr.Pipeline([1]), executor='ray')"
    result = run_command("-c", script, env={"RAY_TMPDIR": str(tmp_path), "RAY_ADDRESS": ""})
    assert "found no cluster. Set RAY_ADDRESS" in result.stderr


@pytest.mark.parametrize("name", PLANS)
def test_every_plan_equals_the_inline_executors_and_resumes(cluster, name):
    plan, on_error = PLANS[name]
    expected, states = read(hr.Loader(plan, executor="inline", seed=5, on_error=on_error))
    with on_ray(plan, memory="2MiB", on_error=on_error) as loader:
        for step in (0, len(states) - 4):
            loader.load_state_dict(json.loads(json.dumps(states[step])))
            assert read(loader) == (expected[step:], states[step:])
        assert loader.stats().workers == 4


def test_images_from_s3_on_two_ranks_stay_in_the_budget(cluster, s3):
    for n in range(6):
        save(s3.folder / f"{n}.jpg", photo(200, 300, n))
    load = vision.Load(vision.RandomResizedCrop(128), vision.Flip(), vision.Normalize())
    plan = hr.Pipeline([f"{s3.url}/{n % 6}.jpg" for n in range(97)]).shuffle().map(load).batch(8)
    with on_ray(plan, memory="6MiB", rank=1, world_size=2) as loader:
        batches = list(loader)
        assert list(map(plain, batches)) == inline(plan, rank=1, world_size=2)
        assert loader.stats().peak_bytes <= 6 * MiB and batches[0]["image"].flags.writeable


def test_large_samples_wait_for_a_slow_consumer(cluster):
    with on_ray(hr.Pipeline(range(60)).map(lambda x: np.full(MiB // 8, x)), memory="8MiB") as loader:
        for number, sample in enumerate(loader):
            time.sleep(0.3 * (number == 20))
            assert set(sample) == {number} and sample.flags.writeable
        assert number == 59 and loader.stats().peak_bytes <= 8 * MiB
    with pytest.raises(hr.BudgetError, match="a batch of 16 needs"):
        list(on_ray(hr.Pipeline(range(16)).map(lambda x: np.full(MiB // 8, x)).batch(16), memory="8MiB"))


def test_global_generators_are_seeded_for_each_sample(cluster):
    plan = hr.Pipeline(range(20)).map(lambda _: random.random() + np.random.random())
    first = list(on_ray(plan, workers=1))
    assert first == list(on_ray(plan)) and len(set(first)) == 20


def test_the_users_exception_comes_in_its_place(cluster):
    class Refused(Exception):
        def __init__(self, what, why):
            super().__init__(f"{what}: {why}")

    def refuse(x):
        if x == 9:
            raise Refused(x, "no")
        return x

    seen = []
    with pytest.raises(Refused, match="9: no") as caught:
        seen.extend(batch.tolist() for batch in on_ray(hr.Pipeline(range(20)).map(refuse).batch(4)))
    assert seen == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert "(refuse) failed on index 9" in notes(caught.value) and "raise Refused" in str(
        caught.value.__cause__
    )


def test_what_cannot_travel_is_named(cluster):
    lock = threading.Lock()
    with pytest.raises(TypeError) as caught:
        list(on_ray(hr.Pipeline(range(3)).map(lambda x: lock and x)))
    assert "map 1 (<lambda>) cannot be sent" in notes(caught.value)
    loader = on_ray(hr.Pipeline(range(3)).map(lambda x: threading.Lock() if x == 1 else x), on_error="drop")
    assert list(loader) == [0, 2] and "from the Ray worker failed on index 1" in str(loader.failures[0])


def test_a_stuck_sample_times_out_with_its_stack(cluster):
    def stall(x):
        while x == 2:
            time.sleep(60)
        return x

    loader = on_ray(hr.Pipeline(range(4)).map(stall), timeout=2, on_error="drop")
    assert list(loader) == [0, 1, 3]
    assert isinstance(error := loader.failures[0].error, TimeoutError) and "in stall" in str(error)


def test_a_sample_that_crashes_its_workers_is_the_one_blamed(cluster):
    plan = hr.Pipeline(range(30)).map(lambda x: ctypes.string_at(0) if x == 21 else x).batch(30)
    loader = on_ray(plan, on_error="drop")
    assert next(iter(loader)).tolist() == [x for x in range(30) if x != 21]
    assert "index 21: WorkerDied: 3 Ray workers died on this sample" in str(loader.failures[0])


def test_a_crash_among_single_samples_is_blamed_after_three_deaths_alone(cluster, monkeypatch):
    """Its substitute's worker is lost once too, which is not held against that."""
    import ray

    def outcome(transport, result, task, *rest):
        sent = requests[threading.get_ident()].task
        if 90 in sent.positions and (not sent.attempt or len(deaths) == 4):
            deaths.append(sent.attempt)
            raise ray.exceptions.WorkerCrashedError
        reply = wait_for(transport, result, task, *rest)
        reply.figures.seconds = 1e-6  # so that tasks grow on any machine
        return reply

    def submit(self, request, submit=Cluster.submit):
        requests[threading.get_ident()] = pickle.loads(request)
        return submit(self, request)

    requests, deaths, wait_for = {}, [], ray_transport.RayTransport._wait_for
    monkeypatch.setattr(Cluster, "submit", submit)
    monkeypatch.setattr(ray_transport.RayTransport, "_wait_for", outcome)
    monkeypatch.setattr(ray_transport, "_PAUSE_SECONDS", 0)
    loader = on_ray(hr.Pipeline(range(100)).map(abs), on_error="replace", workers=1)
    assert len(list(loader)) == 100
    assert [failure.index for failure in loader.failures] == [90]
    assert deaths == [0, 0, 0, 0, 1]  # among others, then alone, and its substitute once


def test_a_module_that_the_nodes_lack_is_explained(cluster, tmp_path, monkeypatch):
    (tmp_path / "only_here.py").write_text("def same(x): return x")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ModuleNotFoundError, match="only_here") as caught:
        list(on_ray(hr.Pipeline(range(3)).map(__import__("only_here").same), on_error="drop"))
    assert "working_dir" in notes(caught.value)


def test_a_script_gets_its_own_classes_back_and_outlives_a_shutdown(cluster, tmp_path):
    script = """
    import ray

    class Record:
        pass

    def load(x, sign=os.path.abspath("at work")):
        if x == 1 and not os.path.exists(sign):
            os.mkdir(sign)
            time.sleep(60)
        return Record()

    def init(address=None, init=ray.init):
        assert address, "this would start a cluster"
        init(address)

    ray.init = init
    loader = hr.Loader(hr.Pipeline(range(2)).map(load), executor="ray", workers=1)
    epoch = iter(loader)
    kinds = [type(next(epoch))]
    while not os.path.exists("at work"):
        time.sleep(0.01)
    ray.shutdown()
    try:
        next(epoch)
    except ConnectionError as error:
        kinds += map(type, loader)
        answer(error=str(error), are_its_own=kinds == [Record] * 3)
    """
    figures = run_script(tmp_path, script, env=os.environ | {"RAY_ADDRESS": cluster.address})
    assert figures["are_its_own"] and "ray.shutdown() was called" in figures["error"]


def test_a_cluster_without_a_free_cpu_is_an_error_and_no_hang(cluster, monkeypatch):
    import ray

    monkeypatch.setattr(ray_transport, "_START_SECONDS", -5.5)
    taken = ray.util.placement_group([{"CPU": 1}] * 2)
    try:
        assert taken.wait(60)
        with pytest.raises(TimeoutError, match=r"answered no task .* of the cluster's 2 are free"):
            list(on_ray(hr.Pipeline(range(3)).map(abs), timeout=0.5, on_error="drop"))
    finally:
        ray.util.remove_placement_group(taken)


def test_joining_keeps_the_sigterm_handler_and_a_trials_placement_group_captures_no_task(cluster, tmp_path):
    script = """
    import ray
    from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

    signal.signal(signal.SIGTERM, lambda *_: saved.append(True))
    saved, loader = [], hr.Loader(hr.Pipeline([1]), executor="ray")
    signal.raise_signal(signal.SIGTERM)

    @ray.remote(num_cpus=1)
    def trial():
        plan = hr.Pipeline([0]).map(lambda _: str(ray.util.get_current_placement_group()))
        return list(hr.Loader(plan, executor="ray", workers=1))

    group = ray.util.placement_group([{"CPU": 1}])
    inside = PlacementGroupSchedulingStrategy(group, placement_group_capture_child_tasks=True)
    answer(saved=saved, groups=ray.get(trial.options(scheduling_strategy=inside).remote(), timeout=60))
    """
    found = run_script(tmp_path, script, env=os.environ | {"RAY_ADDRESS": cluster.address})
    assert found == {"saved": [True], "groups": ["None"]}


def test_images_that_are_finished_on_the_device_equal_the_inline_executors(cluster):
    load = vision.Load(vision.RandomResizedCrop(160), vision.Normalize(on_device=True), vision.Erase(0.7))
    plan = hr.Pipeline([{"image": photo(200, 200, n), "label": n} for n in range(6)]).map(load).batch(4)
    with on_ray(plan := plan.map(vision.Mix(6))) as loader:
        assert list(map(plain, loader)) == inline(plan)


def test_the_docs_example_runs(cluster, s3):
    s3.run_page("ray.md", RAY_ADDRESS=cluster.address)
    assert len(s3.relay.requests) > 70


def test_batches_are_the_same_when_a_node_is_killed_in_mid_epoch(cluster, tmp_path, caplog):
    (doomed,) = cluster.worker_nodes
    doomed_id, armed, sign = doomed.node_id, tmp_path / "armed", tmp_path / "at work"

    def linger(x):
        """Keeps a task on the doomed node, so that its death is sure to lose one."""
        if armed.exists() and node_here() == doomed_id:
            sign.touch()
            time.sleep(60)
        # The other node waits, or it could finish the epoch while the doomed one starts a worker.
        while armed.exists() and not sign.exists() and time.time() < armed.stat().st_mtime + 30:
            time.sleep(0.02)
        time.sleep(0.005)
        return x

    def kill_when_busy():
        while not sign.exists() and not done.is_set():
            time.sleep(0.02)
        cluster.remove_node(doomed, allow_graceful=False)

    samples, done = hr.Pipeline(range(600)).shuffle(), threading.Event()
    killer, batches = threading.Thread(target=kill_when_busy), []
    killer.start()
    try:
        with (
            caplog.at_level(logging.WARNING, "headrace"),
            on_ray(samples.map(linger).map(noisy).batch(8)) as loader,
        ):
            for batch in loader:
                batches.append(plain(batch))
                if len(batches) == 5:
                    armed.touch()
    finally:
        done.set()
        killer.join()
    assert batches == inline(samples.map(abs).map(noisy).batch(8))
    assert "a Ray task was lost" in caplog.text and not loader.failures
