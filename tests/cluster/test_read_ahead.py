"""Samples and shards from real servers. Requests are counted, never timed."""

import os
import re
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from cluster.storage import server_without_ranges
from support import KiB, MiB, notes, photo, plain, run_script, save, tone, wait_until, write_shards

import headrace as hr
from benchmarks.object_store import s3_options
from headrace import audio, vision
from headrace.engine.memory.budget import Account, Budget
from headrace.io.read_ahead import ReadAhead

LOAD = vision.Load(vision.RandomResizedCrop(32), vision.Flip())


def write_photos(folder, count):
    """One in twenty is larger than a first request asks for."""
    small, large = (
        Path(save(folder / "0.jpg", photo(side, side), quality=99)).read_bytes() for side in (64, 900)
    )
    assert len(large) > 256 * KiB
    for n in range(count):
        (folder / f"{n}.jpg").write_bytes(large if n % 20 == 19 else small)


def images(loader):
    with loader:
        return [plain(batch["image"]) for batch in loader]


SHAPES = {
    "batches": lambda paths: hr.Pipeline(paths).shuffle().map(LOAD).batch(4),
    "single samples": lambda paths: hr.Pipeline([{"path": path} for path in paths]).map(LOAD),
    "a stream": lambda paths: hr.Stream(lambda: paths).shuffle(9).map(LOAD).batch(32),
}


@pytest.mark.parametrize(
    ("shape", "executor"),
    [*((shape, "threads") for shape in SHAPES), ("batches", "processes"), ("batches", "inline")],
)
def test_many_reads_are_in_flight_and_none_is_wasted(s3, shape, executor):
    write_photos(s3.folder, 120)
    local, remote = (SHAPES[shape]([f"{root}/{n}.jpg" for n in range(120)]) for root in (s3.folder, s3.url))
    s3.relay.delay, s3.relay.gathers = 0.02, 20
    assert images(hr.Loader(remote, executor=executor, workers=2)) == images(hr.Loader(local))
    assert s3.relay.most_waiting >= 20 and len(s3.relay.requests) <= 120 + 2 * 6 + 10


def test_dropped_connections_and_503s_lose_nothing(storage):
    write_photos(storage.folder, 100)
    local, remote = (
        SHAPES["batches"]([f"{root}/{n}.jpg" for n in range(100)]) for root in (storage.folder, storage.url)
    )
    storage.misbehave(every=3)
    assert images(hr.Loader(remote)) == images(hr.Loader(local))
    assert len(storage.relay.requests) > 150


@pytest.mark.parametrize("executor", ["threads", "processes"])
def test_a_missing_object_fails_in_its_place(s3, executor):
    write_photos(s3.folder, 30)
    (s3.folder / "17.jpg").unlink()
    plan, seen = hr.Pipeline([f"{s3.url}/{n}.jpg" for n in range(30)]).map(LOAD), []
    with hr.Loader(plan, executor=executor, workers=1) as loader, pytest.raises(FileNotFoundError) as caught:
        seen.extend(loader)
    assert len(seen) == 17 and "index 17 (s3://bucket/17.jpg)" in notes(caught.value)


def test_storage_that_never_answers_is_a_timeout(http):
    http.relay.delay = 30
    with pytest.raises(TimeoutError) as caught:
        list(hr.Loader(hr.Pipeline([f"{http.url}/a.jpg"]).map(LOAD), timeout=0.3))
    assert "/a.jpg" in notes(caught.value)


def test_cached_samples_are_not_fetched_again(s3, tmp_path):
    write_photos(s3.folder, 60)
    plan = hr.Pipeline([f"{s3.url}/{n}.jpg" for n in range(60)]).map(vision.Load(vision.Resize(16)))
    s3.relay.gathers = 20
    loader = hr.Loader(plan.cache(tmp_path / "cache").shuffle().batch(10))
    assert len(list(loader)) == 6 and s3.relay.most_waiting >= 20
    s3.relay.requests.clear()
    assert len(list(loader)) == 6 and not s3.relay.requests


def test_another_file_of_a_sample_does_not_cost_it_its_own(http):
    write_photos(http.folder, 2)
    mask = f"{http.url}/1.jpg"
    both = hr.Pipeline([f"{http.url}/0.jpg"] * 60).map(lambda url: [hr.read_bytes(u) for u in (mask, url)])
    assert len(list(hr.Loader(both, executor="inline"))) == 60
    assert len(http.relay.requests) == 120


def test_a_long_recording_is_not_fetched_whole_for_each_segment(http):
    soundfile.write(http.folder / "a.wav", tone(200), 16000)
    asked = []
    http.relay.fault = lambda request: asked.extend(re.findall(rb"bytes=(\d+)-(\d+)", request))
    records = [{"path": f"{http.url}/a.wav", "offset": 10 * n, "duration": 1} for n in range(20)]
    assert len(list(hr.Loader(hr.Pipeline(records).map(audio.Load()), memory="512MiB"))) == 20
    assert sum(int(last) - int(first) for first, last in asked) < 20 * 600 * KiB


def test_a_job_that_is_done_again_is_fetched_ahead_again(http):
    write_photos(http.folder, 1)
    url = f"{http.url}/0.jpg"
    samples = SimpleNamespace(coming=lambda: ((n, url) for n in range(20)), plan_further=list)
    pool = (budget := Budget(64 * MiB)).new_pool()
    ahead = ReadAhead(Account(budget, pool, None, 0, 16 * MiB), budget.soon, budget.lock, samples, pool)
    for position in range(20):
        ahead.take(position, url, url, bool)
    with budget.lock:
        ahead.passed(range(20))
    ahead.take(0, url, url, bool)
    assert wait_until(lambda: len(http.relay.requests) == 40)
    budget.soon(ahead.close)


def test_an_abandoned_epoch_stops_fetching_and_gives_its_memory_back(http):
    write_photos(http.folder, 1)
    loader = hr.Loader(hr.Pipeline([f"{http.url}/0.jpg"] * 100_000).map(hr.read_bytes).map(len))
    for _ in zip(range(50), loader, strict=False):
        pass
    assert wait_until(lambda: loader.stats().held_bytes == 0)
    time.sleep(0.2)
    assert len(http.relay.requests) < 3000


@pytest.mark.parametrize(
    "plan",
    [
        "hr.Pipeline(['s3://bucket/0.bin'] * 150 + ['s3://bucket/1.bin'] * 50)"
        ".map(hr.read_bytes).map(len).batch(4)",
        "hr.sources.tar(['s3://bucket/00.tar'] * 12).shuffle(50).map(lambda s: s['label']).batch(4)",
    ],
    ids=["objects that suddenly grow", "shards"],
)
def test_reads_in_flight_stay_inside_the_budget(s3, tmp_path, plan):
    for name, size in (("0.bin", KiB), ("1.bin", 4 * MiB)):
        (s3.folder / name).write_bytes(os.urandom(size))
    write_shards(s3.folder, [100], 200 * KiB)
    script = f"""
    import fsspec
    fsspec.config.conf["s3"] = {s3_options(s3.relay.port)}
    hr.read_bytes("s3://bucket/0.bin")
    before = resident()
    loader = hr.Loader({plan}, memory="32MiB", workers=2)
    for step, batch in enumerate(loader):
        time.sleep(0.5 * (step == 36))
    answer(growth=peak() - before, counted=loader.stats().peak_bytes)
    """
    figures = run_script(tmp_path, script, env=os.environ | {"MALLOC_MMAP_THRESHOLD_": "131072"})
    assert figures["counted"] <= 32 * MiB and figures["growth"] < (32 + 16) * MiB


def shard_contents(names, **options):
    plan = hr.sources.tar(names).shuffle(10).map(lambda sample: (sample["label"], hash(sample["bytes"])))
    return list(hr.Loader(plan, memory="8MiB", **options))


@pytest.mark.parametrize("faulty", [False, True])
def test_remote_shards_equal_local_ones(storage, faulty):
    write_shards(storage.folder, [20, 1, 0, 30, 7], 40 * KiB)
    if faulty:
        storage.misbehave(every=8)
    expected = shard_contents(storage.folder)
    assert shard_contents(storage.url + "/{00..04}.tar") == expected and len(expected) == 58


def test_shards_are_found_in_a_bucket_and_a_rank_fetches_only_its_own(s3):
    write_shards(s3.folder / "train", [3] * 4)
    expected = shard_contents(s3.folder / "train")
    assert shard_contents(f"{s3.url}/train") == shard_contents(f"{s3.url}/train/*.tar") == expected
    s3.relay.requests.clear()
    shard_contents(s3.url + "/train/{00..03}.tar", rank=1, world_size=2, steps=6)
    assert len({request.split()[1] for request in s3.relay.requests}) == 2


def test_a_shard_without_a_suffix_is_not_fetched_to_see_what_it_is(http):
    write_shards(http.folder, [3])
    (http.folder / "00.tar").rename(http.folder / "shard-0")
    shards = hr.sources.tar(f"{http.url}/shard-0")
    assert not http.relay.requests and len(list(hr.Loader(shards))) == 3


def test_shards_from_a_server_that_ignores_ranges(tmp_path):
    write_shards(tmp_path, [30, 2, 30], 40 * KiB)
    with server_without_ranges(tmp_path) as url:
        assert shard_contents(url + "/{00..02}.tar") == shard_contents(tmp_path)


@pytest.mark.parametrize(
    ("fault", "message"), [("cut", r"01\.tar is cut off"), ("gone", r"No such file.*01\.tar")]
)
def test_a_bad_remote_shard_is_an_error_after_those_before_it(storage, fault, message):
    write_shards(storage.folder, [5, 5])
    shard, seen = storage.folder / "01.tar", []
    os.truncate(shard, 4096) if fault == "cut" else shard.unlink()
    with pytest.raises(OSError, match=message):
        seen.extend(hr.Loader(hr.sources.tar(storage.url + "/{00..01}.tar"), on_error="drop"))
    assert np.array_equal([sample["label"] for sample in seen], range(5))


@pytest.mark.parametrize("refused", ["size", "content"])
def test_closing_in_an_outage_ends_the_thread_that_reads_shards(http, refused, monkeypatch):
    monkeypatch.setenv("HEADRACE_RETRIES", "1000")
    write_shards(http.folder, [3, 3])

    def fault(request):
        asked = "size" if b"bytes=0-0" in request else "content"
        return "503" if b"01.tar" in request and asked == refused else None

    http.relay.fault, before = fault, set(threading.enumerate())
    with hr.Loader(hr.sources.tar(http.url + "/{00..01}.tar")) as loader:
        batches = iter(loader)
        next(batches)
        threads = [thread for thread in set(threading.enumerate()) - before if "headrace" in thread.name]
    assert threads and wait_until(lambda: not any(thread.is_alive() for thread in threads))


def test_a_dataset_reads_a_url_under_a_drop_in_without_workers(http):
    from headrace.torch import DataLoader

    class Remote:
        def __len__(self):
            return 4

        def __getitem__(self, index):
            return len(hr.read_bytes(f"{http.url}/a.bin"))

    (http.folder / "a.bin").write_bytes(b"abc")
    assert [batch.tolist() for batch in DataLoader(Remote(), batch_size=2)] == [[3, 3]] * 2


def test_the_docs_examples_run(s3):
    assert "s3://bucket/images/" in s3.run_page("storage.md")


def test_the_example_of_shards_runs(s3):
    s3.run_page("shards.md")
