import time

import numpy as np
import pytest

import headrace as hr
from headrace.engine.run import stats as stats_module
from headrace.engine.run.resources import Resources
from headrace.engine.schedule.task import Figures


def sleepy(x):
    time.sleep(0.01)
    return np.zeros(20_000)


def test_a_loader_counts_what_it_did():
    loader = hr.Loader(hr.Pipeline(range(24)).map(abs).map(sleepy).batch(4), memory="16MiB", workers=2)
    assert loader.stats().bottleneck == "Nothing has been delivered yet."
    list(loader)
    stats = loader.stats()
    assert (stats.samples, stats.batches, stats.memory_limit) == (24, 6, 16 << 20)
    assert 4 * 160_000 <= stats.peak_bytes <= stats.memory_limit
    assert stats.stage_seconds["map 2 (sleepy)"] >= 0.24
    assert 0 < stats.wait_seconds <= stats.seconds
    assert str(stats).endswith(stats.bottleneck)


@pytest.mark.parametrize("count", [0, 1, 50])
@pytest.mark.parametrize("executor", ["inline", "threads"])
def test_the_wait_is_a_part_of_the_epochs(executor, count):
    loader = hr.Loader(hr.Pipeline(range(count)).map(abs), executor=executor)
    for _ in range(3):
        list(loader)
        assert 0 < (stats := loader.stats()).wait_seconds <= stats.seconds


def test_the_time_of_a_step_is_no_wait():
    loader = hr.Loader(hr.Pipeline(range(12)).batch(4))
    for _ in loader:
        time.sleep(0.05)
    assert (stats := loader.stats()).seconds - stats.wait_seconds >= 0.15


def test_a_generators_time_is_its_own():
    loader = hr.Loader(hr.Stream(lambda: map(sleepy, range(20))).batch(2))
    list(loader)
    assert loader.stats().stage_seconds["generator"] >= 0.2


def test_waiting_for_the_budget_is_counted():
    loader = hr.Loader(
        hr.Pipeline(range(40)).map(sleepy).batch(1), memory=200_000, workers=8, executor="threads"
    )
    list(loader)
    assert loader._resources.meter.blocked_seconds > 0


def verdict(monkeypatch, times, wait, cpu=10, blocked=0):
    """On an epoch of ten seconds, by a clock that the test moves."""
    clock = [0]
    monkeypatch.setattr(stats_module, "perf_counter", lambda: clock[0])
    meter = stats_module.Meter()
    meter.epoch_began(0)
    meter.add(Figures(dict(times), seconds=sum(times.values()), cpu_seconds=cpu, blocked_seconds=blocked))
    meter.samples, meter.wait_seconds, clock[0] = 100, wait, 10
    return meter.read(Resources(1 << 20).notes, workers=2).bottleneck


def test_a_slow_map_is_named(monkeypatch):
    times = {"map 1 (abs)": 1, "map 2 (sleepy)": 9}
    assert verdict(monkeypatch, times, wait=8) == (
        "The loop waited 80% of the time, and the bottleneck is map 2 (sleepy) (90% of the work); "
        "it keeps 2 workers busy, so more cores would help."
    )
    assert "its workers often wait" in verdict(monkeypatch, times, wait=8, cpu=2)


def test_a_slow_training_loop_is_named(monkeypatch):
    assert verdict(monkeypatch, {"map 1 (abs)": 1}, wait=0.1).startswith(
        "The training loop is the bottleneck"
    )


def test_a_budget_that_keeps_workers_idle_is_named(monkeypatch):
    assert "raise memory=" in verdict(monkeypatch, {"map 1 (abs)": 9}, wait=8, blocked=7)


def test_a_slow_generator_is_named(monkeypatch):
    assert "move its heavy work into .map()" in verdict(monkeypatch, {"generator": 9, "collate": 1}, wait=8)
